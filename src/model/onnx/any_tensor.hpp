#pragma once

#include <functional>
#include <numeric>
#include <span>
#include <string>
#include <vector>

#include "base/box.hpp"
#include "base/dtype.hpp"

// Tensors as a model has them, of any type and any number of axes.

namespace tilewise {

/// Returns the type for one of ONNX's codes, or nothing for complex numbers and for types such as
/// float8 and int4.
std::optional<DType> from_onnx_type(int code);
int onnx_type_of(DType dtype);
/// Takes ONNX's code for an element type.
bool is_floating(Index type);
inline constexpr Index kOnnxBool = 9;

/// Like `with_type`, for any type but text. A boolean is a byte.
template <class Visit>
auto with_tensor_type(DType dtype, Visit visit) {
  if (dtype == DType::bf16) return visit(__bf16{});
  return with_type(dtype == DType::boolean ? DType::u8 : dtype, visit);
}

template <class T>
std::span<const T> values_in(std::string_view bytes) {
  return {reinterpret_cast<const T*>(bytes.data()), bytes.size() / sizeof(T)};
}

using Shape = std::vector<Index>;

inline Index element_count(std::span<const Index> shape) {
  return std::accumulate(shape.begin(), shape.end(), Index{1}, std::multiplies{});
}

/// A dense, row-major tensor. Each element of text is a four-byte length followed by its bytes.
template <class Bytes>
struct BasicTensor {
  Index count() const { return element_count(shape); }

  DType type = DType::f32;
  Shape shape;
  Bytes bytes;
};
using TensorView = BasicTensor<std::string_view>;

struct AnyTensor : BasicTensor<std::string> {
  TensorView view() const { return {type, shape, bytes}; }
};

/// Receives all of a model's outputs, which are valid until it returns.
using TakeOutputs = std::function<void(std::span<const TensorView>)>;

void append_text(std::string& bytes, std::string_view element);
/// Removes the first element of a string tensor, and returns it. Fails if it is truncated.
std::string_view take_text(std::string_view& bytes);

}  // namespace tilewise
