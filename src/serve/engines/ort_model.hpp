#pragma once

#include "model/ort/session.hpp"
#include "serve/engines/engine_selector.hpp"

namespace tilewise::serve {

/// An ONNX Runtime session, and the memory that is reserved for it. Thread-safe.
class OrtModel {
 public:
  explicit OrtModel(const ModelSpec& spec);

  void run(std::span<const TensorView> inputs, const std::stop_token& stop,
           const TakeOutputs& take) const {
    session_->run(inputs, heap_, take, stop);
  }

 private:
  Heap& heap_;
  Lease on_host_;
  Lease on_gpu_;
  std::optional<ort::Session> session_;
};

/// Returns the bytes that loading a model takes, on tilewise's executor or on ONNX Runtime.
/// `stored_bytes` is the size of its files.
Index bytes_to_load(const std::filesystem::path& file, Index stored_bytes);

}  // namespace tilewise::serve
