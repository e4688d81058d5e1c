#pragma once

#include "api/model_defaults.hpp"
#include "io/source.hpp"
#include "tilewise/model.hpp"

namespace tilewise {

struct Image::State {
  Source source;
  std::vector<std::string> warnings;  ///< Given at the start of each run.
  OptionValues applied;               ///< How a network's input was prepared.

  const ArrayPtr& array() const { return source.levels.front().array; }
};

struct Model::State {
  std::shared_ptr<const ModelFile> file;
  std::filesystem::path path;
  ModelDefaults defaults;
};

inline Image image_of(ArrayPtr array) {
  return Image(std::make_shared<Image::State>(Source{"", {{std::move(array)}}}));
}

}  // namespace tilewise
