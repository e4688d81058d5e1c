#pragma once

#include "api/model/package.hpp"
#include "api/option_table.hpp"
#include "array/memory_array.hpp"
#include "distributed/process_group.hpp"
#include "inference/inference.hpp"
#include "objects/objects.hpp"
#include "pipeline/run.hpp"
#include "tilewise/model.hpp"
#include "transform/lazy_image.hpp"

namespace tilewise {

/// Plans the work on one time point of an image.
using TimePlanner = std::function<JobBody(Job&, const LazyImage& lazy_image, Index time)>;

struct Image::State {
  LazyImage lazy;  ///< The first time point.
  /// Identifies the pixels, by a line of text for each operation since the file was opened. Empty
  /// if they do not come from a file.
  std::vector<std::string> fingerprint;
  std::vector<Message> warnings;  ///< These are emitted at the start of each run.
  OptionValues applied;           ///< The options in effect, as `applied` reports them in --json.
  /// The size that the input was padded to, if it was.
  std::vector<Index> padded;
  /// Set only for a network's scores. It returns the network with a threshold, or else an argmax,
  /// as its last layer.
  std::function<ArrayPtr(std::optional<double> threshold)> labels;
  Storage storage;
  /// Returns a time point as an image of its own. Unset unless there are several.
  std::function<Image(Index)> time_point;
  /// Reopens the pixels with another axis order. Set only for a source whose axes have no names.
  std::function<Image(const std::string& axes)> with_axes;
  /// The image before the first operation that changed its values, whose channels a table measures.
  std::optional<LazyImage> input;
  std::shared_ptr<const objects::NetworkFacts> network;  ///< Set only for a network's output.
  objects::SharedSpec objects;                           ///< Set only for the result of `objects`.

  const ArrayPtr& array() const { return lazy.array(); }

  /// Wraps the result of an operation on this time point, and appends `line` to the fingerprint.
  Image then(LazyImage result, std::string line) const;
  /// As `then`, for an operation that does more than move pixels.
  Image with_values(LazyImage result, std::string line) const;
  /// Wraps `plan` so that it first opens the device and emits this image's warnings.
  JobPlanner planner(JobPlanner plan) const;
  /// Runs a job for each time point in turn, on each rank of a group. The root writes the trace, if
  /// the resources name one.
  Report run(const Resources& resources, const TimePlanner& plan, ProcessGroup& group) const;
  /// Computes all pixels on each rank. The ranks divide the work of whole-image statistics.
  Report read(const Pixels& out, const Resources& resources, ProcessGroup& group) const;
};

struct Model::State : ModelPackage {
  std::uint32_t checksum = 0;  ///< A checksum of its parameters.
  std::shared_ptr<WarmState> warm = make_warm_state();
};

/// Maps `make` over the time points of the images. `make` need only read each `State::lazy`. An
/// image after the first may have a single time point, which is broadcast.
Image for_each_time(std::vector<Image> images, std::function<Image(std::span<const Image>)> make);

/// As `for_each_time`, for an operation on one image, which `line` identifies in the fingerprint.
Image derived(const Image& image, std::function<LazyImage(const LazyImage&)> make, std::string line,
              Image (Image::State::*wrap)(LazyImage, std::string) const = &Image::State::then);

/// Returns a model with its preprocessed input for one time point, as `Model::infer` would run it.
Inference prepare_inference(const Model& model, const Image& image, const Settings& settings);

/// Selects `count` time points, `stride` apart, from `first` on. `count` must be at least 2.
Image time_points_of(const Image& image, Index first, Index stride, Index count);

/// Views one time point of a caller's array, whose dimensions are the axes `letters`. Fails if its
/// strides or its type cannot be used. `name` is the array's name in errors.
StridedPixels strided(const Pixels& pixels, const ArrayInfo& info, const std::string& letters,
                      Index time, std::string_view name);

/// Wraps `work` so that it owns `array`, which must outlive the readers in `work`.
inline JobBody keeping_alive(ArrayPtr array, JobBody work) {
  return [both = std::pair(std::move(array), std::move(work))] { both.second(); };
}

inline Image image_of(Image::State state) {
  return Image(std::make_shared<Image::State>(std::move(state)));
}

inline Image image_of(ArrayPtr array) {
  return Image(std::make_shared<Image::State>(LazyImage(std::move(array))));
}

}  // namespace tilewise
