#pragma once

#include <onnxruntime_c_api.h>

#include <filesystem>
#include <optional>
#include <set>
#include <utility>
#include <vector>

#include "model/model_file.hpp"
#include "model/ort/heap.hpp"
#include "model/ort/options.hpp"

// ONNX Runtime's C interface, which is loaded at the first use. Messages name the `model`.

namespace tilewise::ort {

const OrtApi& api();
OrtEnv* environment();
const OrtMemoryInfo* host_memory();
OrtAllocator* allocator();
void check(OrtStatus* status, std::string_view model = "");

/// While it lives, this thread's allocations come from the heap.
class ScopedHeap {
 public:
  explicit ScopedHeap(Heap& heap);
  ScopedHeap(const ScopedHeap&) = delete;
  ~ScopedHeap();

 private:
  Heap* before_;
};
/// Sets the heap of all other threads, such as a session's own. It must outlive their work.
void set_common_heap(Heap* heap);

/// Makes an object with `make`, which takes where to put it.
template <class T, class Make>
auto created(std::string_view model, void (*release)(T*), Make make) {
  T* object = nullptr;
  check(make(&object), model);
  return std::unique_ptr<T, decltype(release)>(object, release);
}

/// ONNX Runtime reads the file itself, so this fails unless it is still the one that we read.
void check_unchanged(const ModelFile& model);

struct Loading {
  /// Files of external weights, by their names in the model. These are copied, and so may be
  /// replaced while it runs. Others are mapped.
  std::set<std::string> copied;
  bool folds_constants = true;
};
/// The caller must release the session.
OrtSession* open_session(const std::filesystem::path& path, std::string_view model, int threads,
                         const std::optional<OrtGpu>& gpu, const Loading& loading = {});

struct Result {
  std::vector<Index> shape;
  ONNXTensorElementDataType type{};
  void* data = nullptr;
};
/// The result has no data.
Result shape_of(const OrtTensorTypeAndShapeInfo* info, std::string_view model);
Result output_of(OrtValue* value, std::string_view model);

}  // namespace tilewise::ort
