#pragma once

#include <filesystem>
#include <optional>
#include <set>

#include "model/model_file.hpp"
#include "model/onnx/any_tensor.hpp"
#include "model/onnx/session_bytes.hpp"

namespace tilewise {

/// Reads the graph. Large weights are read when they are first used: see `TensorReader`.
/// With `for_split`, operators that we lack do not make it `ModelFile::unsupported`.
ModelFile read_onnx(const std::filesystem::path& path, bool for_split = false);

/// Builds the descriptors that protobuf would build lazily for the first model. If an allocation
/// fails in that, protobuf never releases a lock, so a process that survives errors calls this as
/// it starts.
void prepare_onnx_parser();

/// A model's inputs and outputs, whether or not our executor can run it.
struct Signature {
  struct TensorSpec {
    std::string name;
    DType type = DType::f32;
    Shape shape;           ///< A dynamic dimension is -1.
    bool has_rank = true;  ///< Without a rank, any shape will do.
  };

  std::vector<TensorSpec> inputs;
  std::vector<TensorSpec> outputs;
  /// Why the samples of a batch may affect each other. Empty if it is proved that they cannot.
  std::string batch_mixing;
  std::set<std::string> weight_files;  ///< The external data files, as the model names them.
  std::optional<Index> folded_bytes;   ///< See `bytes_to_fold`.
  SessionBytes session;
  Index nodes = 0;
  Index stored_bytes = 0;  ///< The size of the file and its external data.
};

Signature read_signature(const std::filesystem::path& path);

}  // namespace tilewise
