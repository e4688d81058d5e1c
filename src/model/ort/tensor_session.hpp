#pragma once

#include <optional>
#include <stop_token>

#include "model/onnx/signature.hpp"
#include "model/ort/heap.hpp"
#include "model/ort/options.hpp"

struct OrtSession;

namespace tilewise {

/// A whole model on ONNX Runtime, for tensors of any type and shape. Threads may call at once, and
/// then share the session's own.
class TensorSession {
 public:
  /// All such sessions of a process have one heap. It and the signature must outlive them.
  TensorSession(const std::filesystem::path& path, std::string name, const Signature& signature,
                Heap& heap, int threads, const std::optional<OrtGpu>& gpu);
  TensorSession(const TensorSession&) = delete;
  ~TensorSession();

  /// The inputs are in the signature's order.
  void run(std::span<const TensorView> inputs, const std::stop_token& stop,
           const TakeOutputs& take) const;

 private:
  std::string name_;
  Heap& heap_;
  std::vector<const char*> inputs_;
  std::vector<const char*> outputs_;
  OrtSession* session_;
};

}  // namespace tilewise
