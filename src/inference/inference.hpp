#pragma once

#include "array/array.hpp"
#include "graph/graph.hpp"
#include "model/model_file.hpp"
#include "runtime/active_regions.hpp"
#include "transform/imputation.hpp"
#include "transform/statistics/tissue.hpp"

namespace tilewise {

/// What a model keeps from one run on a small image for the next: plans, prepared weights and
/// buffers. For such images, making those takes longer than the run.
struct WarmState;
std::shared_ptr<WarmState> make_warm_state();
/// Frees its buffers that no run is using. The state may be null.
void free_idle_buffers(WarmState* state);

/// A model, with the images and the options that it is applied with.
struct Inference {
  std::shared_ptr<const ModelFile> model;
  std::vector<LazyImage> images;  ///< They have one size, and are in the model's order.
  InferOptions options;
  /// The inputs' tissue, if the blank parts of a slide are to be skipped.
  std::optional<LazyStatistic<Tissue>> tissue;

  /// How one of the images is normalised.
  struct Scaling {
    Normalization normalize;
    std::vector<double> mean;
    std::vector<double> std;
  };
  std::vector<Scaling> scalings;  ///< One for each input, in place of the scaling in `options`.
  /// If set, the error that running it throws. It can still be planned.
  std::optional<Error> refusal;
  /// The input size that the model's metadata states, for use if the ONNX graph does not fix one.
  std::optional<Extent> metadata_extent;
  bool is_window_from_model = false;  ///< `options.window` came from the model, not the user.
  bool lists_boxes =
      false;  ///< An output of two dimensions is a table of boxes, and is given as it is.
  std::optional<Extent> padded;     ///< What the images are padded to, if they are.
  std::shared_ptr<WarmState> warm;  ///< The model's own. It may be null.

  /// One of the images, normalised.
  struct Input {
    ArrayPtr array;
    std::shared_ptr<ValidMeans> means;
  };
  std::vector<Input> inputs;

  /// Makes `inputs` of this extent. Beyond an image's edge, they have its background value.
  void normalize_to(const Extent& extent);

  const ArrayInfo& input() const { return images.front().info(); }
  /// The names of the outputs that the options choose.
  std::vector<std::string> outputs() const;
  bool gives_labels() const { return model->holds_labels(outputs().front()); }
  /// Returns the number of spatial axes that the model sees.
  int rank() const { return options.planes ? 2 : input().rank; }
  /// Returns the number of channels of each output.
  std::vector<int> output_channels() const;
  /// Returns the model's graph for inputs of this size. Its one output concatenates the chosen
  /// ones.
  Graph graph_at(const Extent& extent) const;
};

/// The model's output, after the activation and the argmax or threshold that the options name. It
/// records in `inference` the window size and the padding that the model needs.
ArrayPtr apply_network(Inference& inference);

// The rest is shared by whole-image and sliding-window inference.

/// Where a result's pixels lie on the inputs.
struct OutputGeometry {
  Affine to_input() const { return Affine::covering(stride, offset); }
  Extent extent{1, 1, 1};
  int channels = 1;
  bool global = false;  ///< The result is one pixel for the whole image, as a classifier's is.
  Triple offset{};
  Triple stride{1, 1, 1};
  int classes = 0;  ///< The number of classes of the model's final ArgMax, or 0 if unknown.
};
/// Returns the geometry of a graph's output. `given` is the inputs' size before padding, and the
/// output is cropped to match.
OutputGeometry output_geometry_of(const Graph& graph, const Extent& given);

/// Makes the activation, and the argmax or threshold, the end of the graph.
void add_postprocessing(Graph& graph, const InferOptions& options);
/// `scores` is the geometry before postprocessing.
ArrayInfo describe_result(const Inference& inference, const OutputGeometry& scores);

/// One run's access to the inputs and their tissue.
class InferenceInputs {
 public:
  InferenceInputs(Job& job, const Inference& inference);

  /// Opens the inputs, each for reading within its region. They are 0 outside the image, and the
  /// mean of the valid pixels where they are invalid. Returns the mean work for one pixel.
  WorkEstimate open(const std::vector<Box>& regions);
  void start();

  /// Marks a result's pixels as invalid where the input that was read is invalid: NaN or no-data.
  void mark_invalid(const View& out, const ArrayInfo& result, const OutputGeometry& geometry) const;

  Reader& operator[](size_t input) const { return *readers_[input]; }
  size_t size() const { return readers_.size(); }
  /// Returns the tissue mask, if any. It is known after `start`.
  std::optional<Mask> mask() const;
  /// Whether the slide is blank, with no tissue at all.
  bool is_all_glass() const { return tissue_ && tissue_->count == 0; }

 private:
  Job& job_;
  const Inference& inference_;
  LazyStatistic<Tissue>::Measure measure_;
  std::shared_ptr<const Tissue> tissue_;
  std::vector<std::unique_ptr<ImputingReader>> readers_;
};

}  // namespace tilewise
