#pragma once

#include "api/model/package.hpp"
#include "api/option_table.hpp"
#include "array/memory_array.hpp"
#include "distributed/process_group.hpp"
#include "inference/inference.hpp"
#include "pipeline/run.hpp"
#include "tilewise/model.hpp"
#include "transform/lazy_image.hpp"

namespace tilewise {

/// Plans the work on one time point of an image.
using TimePlanner = std::function<JobBody(Job&, const LazyImage& lazy_image, Index time)>;

struct Image::State {
  LazyImage lazy;  ///< The first time point.
  /// A line for each operation since the file was opened. Empty if the pixels come from elsewhere.
  std::vector<std::string> fingerprint;
  std::vector<Message> warnings;  ///< Given at the start of each run.
  OptionValues applied;           ///< How a network's input was prepared.
  /// The size that the input was padded to, if it was.
  std::vector<Index> padded;
  /// Set for a network's scores. It makes labels in the same pass: by a threshold, or else by
  /// argmax.
  std::function<ArrayPtr(std::optional<double> threshold)> labels;
  Storage storage;
  /// Makes any time point, as an image of its own. Unset unless there are several.
  std::function<Image(Index)> time_point;
  /// Reopens the pixels under other axes. Set only for a source whose axes have no names.
  std::function<Image(const std::string& axes)> with_axes;

  const ArrayPtr& array() const { return lazy.array(); }

  /// The result of an operation on this time point, which `line` identifies in the fingerprint.
  Image then(LazyImage result, std::string line) const;
  /// Plans what reads this image, with what every such run does first.
  JobPlanner planner(JobPlanner plan) const;
  /// Runs a job for each time point in turn, on each rank of a group. The root writes the trace, if
  /// the resources name one.
  Report run(const Resources& resources, const TimePlanner& plan, ProcessGroup& group) const;
  /// Gives each rank all pixels. They share the work of statistics.
  Report read(const Pixels& out, const Resources& resources, ProcessGroup& group) const;
};

struct Model::State : ModelPackage {
  std::uint32_t checksum = 0;  ///< A checksum of its parameters.
};

/// Returns what `make` gives for each time point of the images. It need only look at their lazy
/// images. An image after the first may have one time point for all.
Image for_each_time(std::vector<Image> images, std::function<Image(std::span<const Image>)> make);

/// As `for_each_time`, for an operation on one image, which `line` identifies in the fingerprint.
Image derived(const Image& image, std::function<LazyImage(const LazyImage&)> make,
              std::string line);

/// Every `stride`-th time point from `first`. There must be several.
Image time_points_of(const Image& image, Index first, Index stride, Index count);

/// Views one time point of a caller's array, whose dimensions are the axes `letters`. Fails,
/// calling it `name`, if its strides or its type cannot be used.
StridedPixels strided(const Pixels& pixels, const ArrayInfo& info, const std::string& letters,
                      Index time, std::string_view name);

/// The work, which keeps an array alive for as long as its readers.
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
