#pragma once

#include <functional>
#include <span>
#include <string>
#include <vector>

#include "core/box.hpp"

// Tensors as a model has them, of any type and any number of axes.

namespace tilewise {

/// By ONNX's numbers.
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

/// 0 for text, whose elements each have four bytes of length and then their own.
constexpr Index size_of(Element type) {
  using enum Element;
  if (type == text) return 0;
  if (type == u8 || type == i8 || type == boolean) return 1;
  if (type == u16 || type == i16 || type == f16 || type == bf16) return 2;
  return type == f32 || type == i32 || type == u32 ? 4 : 8;
}

using Sides = std::vector<Index>;

/// Its elements have no gaps, and the last axis is the fastest.
template <class Bytes>
struct BasicTensor {
  Index count() const {
    Index product = 1;
    for (const Index side : shape) product *= side;
    return product;
  }

  Element type = Element::f32;
  Sides shape;
  Bytes bytes;
};
using TensorView = BasicTensor<std::string_view>;

struct AnyTensor : BasicTensor<std::string> {
  TensorView view() const { return {type, shape, bytes}; }
};

/// Is given all of a model's outputs, which last until it returns.
using TakeOutputs = std::function<void(std::span<const TensorView>)>;

void append_text(std::string& bytes, std::string_view element);
/// Removes the first element of a tensor of text, and returns it. Fails if it is cut short.
std::string_view take_text(std::string_view& bytes);

}  // namespace tilewise
