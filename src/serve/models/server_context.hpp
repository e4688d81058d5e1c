#pragma once

#include <map>

#include "commands/service_options.hpp"
#include "model/ort/heap.hpp"
#include "model/ort/session.hpp"
#include "serve/engines/model_cache.hpp"
#include "tilewise/options.hpp"

namespace tilewise::serve {

/// What all models share. Thread-safe.
class ServerContext {
 public:
  /// `given` must state the models' share of the memory, and the threads. `gpu_bytes` has the
  /// memory budget of each GPU, by a name such as "cuda:0".
  ServerContext(const Resources& given, ServeOptions chosen, MemoryPool& for_requests,
                const std::map<std::string, Index>& gpu_bytes)
      : resources(given),
        options(std::move(chosen)),
        requests(for_requests),
        memory("models", "--memory", given.memory,
               [this] { return heap.trim() || sessions.drop_oldest(); }),
        heap(given.memory, &memory) {
    for (const auto& [name, bytes] : gpu_bytes)
      gpus.try_emplace(name, "models on " + name, "--device-memory", bytes,
                       [this] { return sessions.drop_oldest(); });
  }

  /// Charges the ONNX Runtime library's own memory to the budget, on the first call only.
  void reserve_ort() {
    std::call_once(uses_runtime_, [this] { runtime_ = Lease(memory, ort::kLibraryBytes); });
  }

  void warn(const std::string& message) const { resources.on_warning(message); }

  const Resources resources;
  const ServeOptions options;
  MemoryPool& requests;
  MemoryPool memory;
  std::map<std::string, MemoryPool> gpus;
  ModelCache sessions;
  Heap heap;
  std::atomic<int> busy_models = 0;  ///< The models with queued or running requests.

 private:
  std::once_flag uses_runtime_;
  Lease runtime_;
};

}  // namespace tilewise::serve
