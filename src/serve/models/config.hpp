#pragma once

#include <optional>

#include "commands/service_options.hpp"
#include "model/onnx/read.hpp"

namespace tilewise::serve {

/// A model's config.pbtxt, in Triton's format, or the defaults if it has none.
struct Config {
  struct TensorConfig {
    std::string name;
    int type = 0;  ///< Triton's DataType, or 0 if it is not stated.
    Shape dims;  ///< `dims` and `reshape` include the batch dimension, and are empty if not stated.
    std::optional<Shape> reshape;  ///< The model's shape, where that is not the client's.
    int format = 0;
    std::vector<std::string> labels;
  };
  struct InstanceGroup {
    enum class Kind { any, gpu, cpu };

    Kind kind = Kind::any;
    int count = 1;
    std::vector<int> gpus;  ///< Empty: all.
  };

  /// Fails if the config is invalid. The file need not exist.
  static Config read(const std::filesystem::path& file, const std::string& model);

  /// Selects among the versions that exist, and returns them in ascending order.
  std::vector<Index> versions_among(std::vector<Index> versions) const;
  /// Fixes the model's dynamic dimensions that the config states, and returns what clients see.
  /// Fails if the config and the model disagree.
  Signature client_signature(Signature& own) const;
  /// These reshape a client's inputs and the model's outputs, and leave out unlisted outputs.
  std::vector<TensorView> to_model(std::span<const TensorView> given, const Signature& own) const;
  std::vector<TensorView> to_client(std::span<const TensorView> results,
                                    const Signature& own) const;
  /// Returns null if the config does not list the input or output.
  const TensorConfig* find(const std::string& name, bool is_output) const;

  std::string file_name = "model.onnx";
  size_t latest_versions = 0;  ///< Serve only this many of the latest versions. 0: all.
  std::vector<Index> specific_versions;
  std::vector<TensorConfig> inputs;
  std::vector<TensorConfig> outputs;
  std::vector<InstanceGroup> groups;
  std::optional<EngineChoice> engine;

  std::optional<Index> max_batch_size;  ///< 0: the model has no batch axis.
  Index preferred_batch_size = 0;
  std::optional<double> delay;  ///< The maximum queue delay. It and the timeout are in seconds.
  double queue_timeout = 0;
  Index max_queued = 0;
  std::uint64_t default_priority = 0;

  std::vector<std::string> ignored;  ///< The keys that have no effect.
};

}  // namespace tilewise::serve
