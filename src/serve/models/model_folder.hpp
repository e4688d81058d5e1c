#pragma once

#include <map>

#include "serve/models/config.hpp"

namespace tilewise::serve {

/// One model's files in the model folder: NAME.onnx, or NAME/VERSION/model.onnx.
struct StoredModel {
  struct Version {
    std::filesystem::path file;
    std::string fingerprint;  ///< It changes when its files or the config do.
    Index bytes;              ///< The size of its files.
  };

  /// Fails if the folder has no such model, if its config is invalid, or if it has no version.
  static StoredModel find(const std::filesystem::path& folder, const std::string& name);
  static std::vector<std::string> names_in(const std::filesystem::path& folder);

  Config config;
  std::map<Index, Version> versions;  ///< The versions that the config's policy selects.
};

/// Parses a request's version, or returns nothing for the latest. Fails if it is not a number.
std::optional<Index> version_number(std::string_view version);

}  // namespace tilewise::serve
