#pragma once

#include <filesystem>
#include <optional>
#include <set>
#include <stop_token>

#include "base/bytes.hpp"
#include "model/onnx/any_tensor.hpp"
#include "model/ort/heap.hpp"
#include "platform/file.hpp"

struct OrtSession;
namespace onnx {
class ModelProto;
}

namespace tilewise {
struct ModelFile;
}

// All use of ONNX Runtime goes through this file. The library is loaded at its first use.

namespace tilewise::ort {

inline constexpr Index kLibraryBytes = 44 * kMiB;  ///< The library's code and operator tables.

/// Whether the installed ONNX Runtime has its CUDA provider.
bool supports_cuda();

/// Returns a block that goes back to the heap when it is freed. Throws a budget error if the heap
/// is full.
std::shared_ptr<void> heap_block(Heap& heap, Index bytes);

struct Gpu {
  int number;
  Index bytes;  ///< The most device memory that the session may take.
};

enum class Optimization { none, basic, all };

struct Options {
  int threads = 1;  ///< Includes the calling thread. Concurrent runs share the others.
  std::optional<Gpu> gpu;
  Optimization optimization = Optimization::all;
  bool folds_constants = true;
  std::string output;  ///< The only output to compute. If it is empty, all are computed.
  /// Files of external weights, by their names in the model. These are copied, and so may be
  /// replaced while the session lives. Others are memory-mapped.
  std::set<std::string> copied_files;
  /// Serves all allocations, on any thread. A process has only one, and it must outlive the
  /// session. Without it, the session must have one thread, and each run brings its own heap.
  Heap* shared_heap = nullptr;
};

struct ValueShape {
  bool is_known() const { return std::ranges::count(dims, -1) == 0; }

  Shape dims;    ///< A dimension is -1 where it is unknown.
  int type = 0;  ///< ONNX's code.
};

/// A model on ONNX Runtime, for tensors of any type and shape. Threads may run it at once. An
/// integer division by 0 is an error of that run.
class Session {
 public:
  /// Loads the model in a file, which takes the memory that `session_bytes` estimates. `name` is
  /// for messages.
  Session(const std::filesystem::path& file, std::string name, const Options& options);
  /// The same for a model that was read before. Fails if its file has changed since.
  Session(const ModelFile& model, const Options& options);
  /// Loads a model that is in memory. Its external data lies beside `path`.
  Session(onnx::ModelProto model, const std::filesystem::path& path, std::string name,
          const Options& options);
  Session(const Session&) = delete;
  ~Session();

  /// Returns the type and the inferred shape of an output, or nothing for a sequence or a map.
  std::optional<ValueShape> describe_output(size_t number) const;

  /// The inputs and the outputs are in the model's order. Throws a budget error if the heap is too
  /// small.
  void run(std::span<const TensorView> inputs, Heap& heap, const TakeOutputs& take,
           const std::stop_token& stop = {}) const;

 private:
  /// `file` is null, or has the values that `model` leaves out.
  void load(onnx::ModelProto model, const std::filesystem::path& path, const File* file,
            const Options& options);

  std::string name_;
  Heap* shared_heap_;
  std::vector<std::string> inputs_;
  std::vector<std::string> outputs_;
  OrtSession* session_ = nullptr;
};

}  // namespace tilewise::ort
