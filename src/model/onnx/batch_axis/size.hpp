#pragma once

#include <optional>
#include <span>
#include <vector>

#include "base/box.hpp"

namespace tilewise::batch_axis {

/// A symbolic dimension, or a number that is computed from dimensions. It is the product of a
/// factor, of symbols, and perhaps of the batch size N. A symbol stands for an unknown number that
/// depends neither on N nor on the values of a request.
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

/// Thrown where the rows of a batch cannot be shown to stay independent.
struct Unproven {};

inline void require(bool holds) {
  if (!holds) throw Unproven();
}

/// Throws Unproven if it overflows.
Size operator*(const Size& a, const Size& b);
Size product(std::span<const Size> sizes);
/// Returns nothing unless `b` is certain to divide `a`.
std::optional<Size> exact_quotient(const Size& a, const Size& b);

}  // namespace tilewise::batch_axis
