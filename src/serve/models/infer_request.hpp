#pragma once

#include <stop_token>
#include <variant>

#include "model/onnx/any_tensor.hpp"
#include "model/onnx/read.hpp"
#include "serve/memory_pool.hpp"
#include "serve/status.hpp"

// An inference request and its response, whichever protocol carries them.

namespace tilewise::serve {

struct NamedTensor {
  std::string name;
  AnyTensor tensor;
};

struct InferResponse {
  std::string version;
  std::vector<NamedTensor> outputs;  ///< In the order that they were asked for.
  Lease lease;
};
using Outcome = std::variant<InferResponse, StatusError>;

struct InferRequest {
  struct RequestedOutput {
    std::string name;
    Index classes = 0;  ///< If not 0, the k of a top-k classification, returned as text.
  };

  std::string model;
  std::string version;  ///< Empty: the latest.
  std::vector<NamedTensor> inputs;
  std::vector<RequestedOutput> outputs;  ///< Empty: all.
  /// The body is the bare bytes of the model's only input (Triton's raw binary request).
  bool is_raw = false;
  std::uint64_t priority = 0;  ///< 1 goes first. 0: the model's default.
  std::uint64_t timeout_microseconds = 0;
  Lease lease;
  std::stop_token disconnected;
  /// Called once, on any thread, if the request is accepted and there is memory for an outcome. It
  /// must not throw.
  std::function<void(Outcome)> done;
};

/// Returns the protocol's name, such as "FP32".
std::string_view datatype_of(DType type);
/// Parses a name such as "FP32". Fails if it is unknown.
DType from_datatype(std::string_view name);
/// Returns the value of the DataType enum in Triton's config.pbtxt.
int config_type_of(DType type);

/// Returns text such as "[1,3,-1]".
std::string format_shape(const Shape& shape);
/// Returns the number of elements. Fails for a negative size, over 32 axes or over 2^48 elements.
Index checked_count(const Shape& shape);

template <class T>
void append_value(std::string& bytes, T value) {
  bytes.append(reinterpret_cast<const char*>(&value), sizeof value);
}

/// Puts the inputs in the signature's order, and lists the outputs if the request does not. Fails
/// with ErrorKind::usage for a wrong name, type or shape.
void conform(InferRequest& request, const Signature& signature);

/// Whether the first dimension of every input and output is dynamic, and so may be a batch axis.
bool may_have_batch_axis(const Signature& signature);

/// Gives the input of a raw binary request its name, type and shape. Its length determines one
/// dynamic dimension, and a dynamic batch axis besides that gets size 1. A BYTES input is one
/// element. Fails with ErrorKind::usage if the shape is still undetermined.
void describe_raw_input(InferRequest& request, const Signature& signature, bool has_batch_axis);

}  // namespace tilewise::serve
