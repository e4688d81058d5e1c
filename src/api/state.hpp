#pragma once

#include "api/model_defaults.hpp"
#include "core/group.hpp"
#include "core/run.hpp"
#include "stream/inference.hpp"
#include "tilewise/model.hpp"
#include "transform/picture.hpp"

namespace tilewise {

struct Image::State {
  Picture picture;
  /// A line for each operation since the file was opened. Empty if the pixels come from elsewhere.
  std::vector<std::string> recipe;
  std::vector<std::string> warnings;  ///< Given at the start of each run.
  OptionValues applied;               ///< How a network's input was prepared.
  /// What a network's scores were made from, so that labels can be made in the same sweep.
  std::optional<Inference> scores;
  Storage storage;

  const ArrayPtr& array() const { return picture.array(); }
  /// The result of an operation on this image, which `line` tells from any other.
  Image then(Picture result, std::string line) const;
  /// Plans what reads this image, with what every such run does first.
  JobPlanner planner(JobPlanner plan) const;
  /// Runs that on each rank of a group. The root writes the trace, if the resources name one.
  Report run(const Resources& resources, const JobPlanner& plan,
             Group& group = Group::alone()) const;
  /// Gives each rank all pixels. They share the work of statistics.
  Report read(const Pixels& out, const Resources& resources, Group& group) const;
};

struct Model::State {
  std::shared_ptr<const ModelFile> file;
  ModelDefaults defaults;
  std::uint32_t checksum = 0;  ///< Of its parameters.
};

inline Image image_of(ArrayPtr array) {
  return Image(std::make_shared<Image::State>(Picture(std::move(array))));
}

}  // namespace tilewise
