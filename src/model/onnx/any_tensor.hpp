#pragma once

#include <functional>
#include <span>
#include <string>
#include <vector>

#include "base/box.hpp"

// Tensors as a model has them, of any type and any number of axes.

namespace tilewise {

/// The values are ONNX's codes.
enum class Element {
  f32 = 1,
  u8,
  i8,
  u16,
  i16,
  i32,
  i64,
  text,
  boolean,
  f16,
  f64,
  u32,
  u64,
  bf16 = 16
};

/// Returns 0 for strings, each of which is a four-byte length followed by its bytes.
constexpr Index size_of(Element type) {
  using enum Element;
  if (type == text) return 0;
  if (type == u8 || type == i8 || type == boolean) return 1;
  if (type == u16 || type == i16 || type == f16 || type == bf16) return 2;
  return type == f32 || type == i32 || type == u32 ? 4 : 8;
}

using Shape = std::vector<Index>;

/// A dense, row-major tensor.
template <class Bytes>
struct BasicTensor {
  Index count() const {
    Index product = 1;
    for (const Index side : shape) product *= side;
    return product;
  }

  Element type = Element::f32;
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
