#pragma once

#include "array/view.hpp"
#include "model/model_file.hpp"
#include "model/onnx/any_tensor.hpp"
#include "model/onnx/lowering/output_shape.hpp"
#include "model/ort/heap.hpp"
#include "model/ort/options.hpp"

namespace tilewise {

/// One output of a model, for inputs of one size.
struct OrtCall {
  struct Input {
    int channels = 1;
    bool channels_last = false;
  };

  /// Returns the shapes as the model takes them. A model with a fixed batch size gets copies of the
  /// window.
  std::vector<Shape> input_shapes() const;
  /// How an output that has this shape in the model lies on the inputs.
  OutputShape place_output(Shape shape) const;

  std::shared_ptr<const ModelFile> model;
  std::string output;
  int rank = 2;
  Extent extent{};
  std::vector<Input> inputs;
};

/// Makes OrtCalls on ONNX Runtime, which is loaded at the first use. A call runs on its own thread
/// alone, and threads may call at once.
class OrtWindowSession {
 public:
  struct Trial {
    Shape output;
    double seconds = 0;
    Index bytes = 0;
  };

  /// Loads the weights, which takes what `session_bytes` says.
  explicit OrtWindowSession(OrtCall call, const std::optional<OrtGpu>& gpu = {});
  ~OrtWindowSession();

  /// Runs the model on zeros. Returns nothing if that would take more than `limit` bytes.
  std::optional<Trial> try_within(Index limit) const;
  /// The views are float32.
  void run(std::span<const View> inputs, const View& out, bool channels_last, Heap& heap) const;

 private:
  struct Handle;
  template <class Use>
  void call(std::span<const View> inputs, Heap& heap, Use use) const;

  OrtCall call_;
  std::unique_ptr<Handle> handle_;
};

}  // namespace tilewise
