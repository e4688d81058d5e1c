#pragma once

#include <filesystem>
#include <optional>
#include <set>

#include "graph/onnx/any_tensor.hpp"
#include "graph/onnx/session_bytes.hpp"

namespace tilewise {

/// What a model takes and gives, whether or not our executor can run it.
struct Signature {
  struct Port {
    std::string name;
    Element type = Element::f32;
    Sides shape;           ///< -1 where any size will do.
    bool has_rank = true;  ///< Else any shape will do.
  };

  std::vector<Port> inputs;
  std::vector<Port> outputs;
  /// Why the rows along the first axis may affect each other. Empty if it is proved that they
  /// cannot.
  std::string row_mixing;
  std::set<std::string> weight_files;  ///< As the model names them.
  std::optional<Index> folded_bytes;   ///< See `bytes_to_fold`.
  SessionBytes session;
  Index nodes = 0;
  Index stored_bytes = 0;  ///< Of the file, and of those that hold its weights.
};

Signature read_signature(const std::filesystem::path& path);

}  // namespace tilewise
