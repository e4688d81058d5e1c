#pragma once

#include "api/model_defaults.hpp"
#include "core/run.hpp"
#include "tilewise/model.hpp"
#include "transform/picture.hpp"

namespace tilewise {

struct Image::State {
  /// What a network's scores were made from, so that labels can be made in the same sweep.
  struct Scores {
    std::shared_ptr<const ModelFile> model;
    ArrayPtr input;
    InferOptions options;
  };

  Picture picture;
  std::string format;
  std::vector<std::string> warnings;  ///< Given at the start of each run.
  OptionValues applied;               ///< How a network's input was prepared.
  std::optional<Scores> scores;

  const ArrayPtr& array() const { return picture.array(); }
  /// The result of an operation on this image.
  Image then(Picture result) const;
  /// Plans what reads this image, with what every such run does first.
  JobPlanner planner(JobPlanner plan) const;
};

struct Model::State {
  std::shared_ptr<const ModelFile> file;
  std::filesystem::path path;
  ModelDefaults defaults;
};

inline Image image_of(ArrayPtr array) {
  return Image(std::make_shared<Image::State>(Picture(std::move(array))));
}

}  // namespace tilewise
