#pragma once

#include <map>

#include "commands/service_options.hpp"
#include "model/ort/heap.hpp"
#include "serve/engines/session_cache.hpp"
#include "tilewise/options.hpp"

namespace tilewise::serve {

/// What all models share. Thread-safe.
class ServerContext {
 public:
  /// The resources state the models' part of the memory, and the threads. Devices have their
  /// numbers.
  ServerContext(const Resources& given, ServeOptions chosen, MemoryPool& for_requests,
                const std::map<std::string, Index>& gpu_bytes);

  /// Counts the code of ONNX Runtime, the first time.
  void reserve_ort();
  void warn(const std::string& message) const { resources.on_warning(message); }

  const Resources resources;
  const ServeOptions options;
  MemoryPool& requests;
  MemoryPool memory;
  std::map<std::string, MemoryPool> gpus;
  SessionCache sessions;
  Heap heap;
  std::atomic<int> busy_models = 0;  ///< The models that have requests.

 private:
  std::once_flag uses_runtime_;
  Lease runtime_;
};

}  // namespace tilewise::serve
