#pragma once

#include <span>
#include <string>
#include <string_view>
#include <variant>

#include "graph/ops/axis_map.hpp"

namespace tilewise {

class BackwardBuilder;

enum class OpKind {
  pointwise,  ///< An output pixel depends only on the input pixels at its own position.
  spatial,    ///< It depends on others too, so the operator needs a region rule and a flip rule.
  reduction,  ///< All pixels of the first input are reduced to one.
};

/// What every operator states about itself, as its member `kTraits`.
struct OpTraits {
  enum Flag {
    /// An input that is one pixel, or one for each plane, is repeated over the output.
    broadcasts = 1,
    /// Only graph rewrites, such as differentiation, add the operator. They give it its shape, so
    /// it has no shape, flip or gradient rule.
    is_derived = 2,
    /// The output has the shape of the first input, so the operator needs no shape rule.
    keeps_shape = 4,
  };

  constexpr OpTraits(std::string_view op_name, OpKind op_kind, int op_flags = 0)
      : name(op_name), kind(op_kind), flags(op_flags) {}
  constexpr bool has(Flag flag) const { return (flags & flag) != 0; }

  std::string_view name;  ///< ONNX's name, where it has one.
  OpKind kind;
  int flags;
};

/// The shape of one sample of a tensor.
struct TensorShape {
  Extent extent{1, 1, 1};
  int channels = 1;
  std::array<double, 3> stride{1, 1, 1};  ///< Pixels of the graph's input for each of its own.
};

/// The region rule of an operator: how its output positions depend on those of one input, along one
/// axis. From it follow the region of each tensor that must be computed (Halide's bounds
/// inference), and the test of shift invariance.
///
/// With a window of 3, a stride of 2 and a padding of 1, outputs [2, 4) need inputs [3, 8), and
/// shifting them by 1 shifts those by 2. Transposed, outputs [3, 8) need inputs [1, 5).
struct AxisRelation {
  /// Without a window or a map, each position needs only itself.
  std::variant<std::monostate, SlidingWindow, const AxisMap*> rule;
  /// The rule maps the input to the output, as in a transposed convolution or a gradient.
  bool transposed = false;

  InputRanges required_input(Interval out, Index input_size) const;
  /// Whether, away from the edges, shifting the output by `by` shifts its inputs by `input_by`.
  bool is_shift_invariant(Index by, Index input_by) const;
};

/// `shape` gives the output's shape from the inputs', in which broadcast ones are already expanded.
template <class T>
concept HasShapeRule =
    requires(const T op, std::span<const TensorShape> inputs) { TensorShape(op.shape(inputs)); };

template <class T>
concept HasRegionRule = requires(const T op) { AxisRelation(op.relation(size_t{}, kX)); };

/// `flip` turns f into the operator that computes flip(f(flip(x))) along one axis.
template <class T>
concept HasFlipRule = requires(T op) { op.flip(kX, Index{}, Index{}); };

/// `backward` adds the nodes that pass `dy`, the gradient of the output, on to the inputs.
template <class T>
concept HasGradientRule = requires(const T op, BackwardBuilder& graph) { op.backward(graph, 0); };

/// An operator that has every rule that its traits call for.
template <class T>
concept CompleteOp =
    (T::kTraits.kind != OpKind::spatial || HasRegionRule<T>) &&
    (T::kTraits.has(OpTraits::is_derived) ||
     ((HasShapeRule<T> || T::kTraits.has(OpTraits::keeps_shape)) && HasGradientRule<T> &&
      (T::kTraits.kind != OpKind::spatial || HasFlipRule<T>)));

template <CompleteOp T>
AxisRelation relation_of(const T& op, size_t input, int axis) {
  if constexpr (HasRegionRule<T>) return op.relation(input, axis);
  return {};
}

/// Returns the operator's name, with the attributes that decide its speed.
template <CompleteOp T>
std::string description_of(const T& op) {
  if constexpr (requires { op.describe(); }) return op.describe();
  return std::string(T::kTraits.name);
}

/// Formats windows as in "3x3 stride 2x2", with x first. A z of 1 is left out.
std::string describe_windows(const std::array<SlidingWindow, 3>& windows);

/// Reverses one axis of each block of `extent` cells, of `cell` values each.
template <class T>
void reverse_along(std::vector<T>& values, const Extent& extent, int axis, Index cell) {
  Index stride = cell;
  for (int a = axis + 1; a <= kX; ++a) stride *= extent[a];
  const Index length = extent[axis];
  for (auto line = values.begin(); line != values.end(); line += length * stride) {
    for (Index i = 0; i < length / 2; ++i)
      std::swap_ranges(line + i * stride, line + (i + 1) * stride,
                       line + (length - 1 - i) * stride);
  }
}

}  // namespace tilewise
