#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "base/box.hpp"

namespace onnx {
class TensorProto;
}

namespace tilewise::batch_axis {

/// A symbolic dimension, or a number that is computed from dimensions. It is the product of a
/// factor, of symbols, and perhaps of the batch size N. A symbol stands for an unknown number that
/// depends neither on N nor on the values of the model's inputs.
struct Size {
  enum class Batch { none, linear, other };

  static Size of_batch() { return {1, Batch::linear}; }
  /// Depends on N in an unknown way.
  static Size opaque() { return {1, Batch::other}; }

  bool has_batch() const { return batch != Batch::none; }
  bool is_known() const { return !has_batch() && symbols.empty(); }
  bool is(Index number) const { return is_known() && factor == number; }
  /// Whether the two are certain to be the same number.
  bool operator==(const Size& other) const;

  Index factor = 1;
  Batch batch = Batch::none;
  std::vector<int> symbols;  ///< Sorted.
};

using Sizes = std::vector<Size>;

/// Thrown where the rows of a batch, its samples, cannot be shown to stay independent.
struct Unproven {};

inline void require(bool holds) {
  if (!holds) throw Unproven();
}

/// Throws Unproven if it overflows.
Size operator*(const Size& a, const Size& b);
Size product(std::span<const Size> sizes);
/// Returns nothing unless `b` is certain to divide `a`.
std::optional<Size> exact_quotient(const Size& a, const Size& b);

/// What is known of a tensor for every batch size N.
///
/// At most one dimension is a multiple of N, and that is the batch axis. Seen as [outer, N, inner],
/// its index n holds what the nth row gives when it runs alone. A tensor with no such axis is
/// shared: it is the same for every batch of that shape.
struct Value {
  /// Indices that lie in n * stride + [0, bound), where n is their own row. `x[arange(N)]` has
  /// them.
  struct Indices {
    Size stride;
    Size bound;
    bool is_first_coordinate = false;  ///< It holds only at index 0 of the last axis.
  };

  Index rank() const { return std::ssize(shape); }
  bool has_batch_axis() const;
  bool is_shared() const { return !has_batch_axis() && !depends_on_batch; }
  /// Returns the number of elements, if it is known and small enough for `numbers`.
  std::optional<Index> small_count() const;

  Sizes shape;
  Size outer;  ///< The `outer` of the view [outer, N, inner].
  /// If set, the elements may depend on N or on n, and only the shape is independent of the other
  /// rows.
  bool depends_on_batch = false;
  std::optional<Sizes> numbers;  ///< The elements of a small tensor with no batch axis.
  bool is_integer = false;       ///< False if the type is unknown.
  std::optional<Indices> indices;
};

/// Hands out symbols, each of them once.
class Symbols {
 public:
  Size fresh() { return {.symbols = {count_++}}; }
  /// Fills in the `numbers` of a small shared tensor with new symbols, if it has none.
  Value with_numbers(Value value);
  /// Whole numbers are known, and others get a symbol.
  Size of_real(double number);
  /// With the model's path, small tensors are also read from external data.
  Value constant(const onnx::TensorProto& tensor, const std::filesystem::path& model = {});

 private:
  int count_ = 0;
};

using Coordinates = std::vector<Index>;

/// Returns one element of a value that has `numbers`. Leading coordinates, and those of a dimension
/// of 1, are broadcast.
const Size& number_at(const Value& value, const Coordinates& place);
/// Sets the value's `numbers` by calling `element` at each position, if it is small.
void fill_numbers(Value& value, const std::function<Size(Coordinates)>& element);

}  // namespace tilewise::batch_axis
