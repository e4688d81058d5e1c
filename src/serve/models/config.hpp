#pragma once

#include <optional>

#include "api/service_options.hpp"
#include "graph/onnx/signature.hpp"

namespace tilewise::serve {

/// What a config.pbtxt says, and what is assumed without one.
struct Config {
  struct Port {
    std::string name;
    int type = 0;  ///< A DataType, or 0.
    Sides dims;    ///< With the batch's side, as is the next. Empty if they are not stated.
    std::optional<Sides> reshape;  ///< The model's shape, where that is not the client's.
    int format = 0;
    std::vector<std::string> labels;
  };
  struct Group {
    enum class Kind { any, gpu, cpu };

    Kind kind = Kind::any;
    int count = 1;
    std::vector<int> gpus;  ///< Empty: all.
  };

  /// Fails if it is wrong. The file need not exist.
  static Config read(const std::filesystem::path& file, const std::string& model);

  /// Of those that exist, in ascending order.
  std::vector<Index> versions_among(std::vector<Index> versions) const;
  /// Fixes the model's free sides that it states, and gives what clients see. Fails if it and the
  /// model disagree.
  Signature offer(Signature& own) const;
  /// Null if it does not list the input or output.
  const Port* find(const std::string& name, bool is_output) const;

  std::string file_name = "model.onnx";
  size_t latest_versions = 0;  ///< 0: all.
  std::vector<Index> specific_versions;
  std::vector<Port> inputs;
  std::vector<Port> outputs;
  std::vector<Group> groups;
  std::optional<EngineChoice> engine;

  std::optional<Index> most_rows;  ///< 0: the first axis is no batch.
  Index preferred_rows = 0;
  std::optional<double> delay;  ///< In seconds, as is the next.
  double queue_timeout = 0;
  Index most_queued = 0;
  std::uint64_t default_priority = 0;

  std::vector<std::string> ignored;  ///< Keys.
};

}  // namespace tilewise::serve
