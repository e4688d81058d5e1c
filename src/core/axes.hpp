#pragma once

#include <span>
#include <string>

#include "core/array.hpp"

namespace tilewise {

/// Which of an array's sides is which axis.
class Axes {
 public:
  /// `letters` has y, x, and perhaps z and c. A side of length 1 may also be b, n or t, and is
  /// dropped. With no letters, they are guessed. Messages call the array `subject`.
  Axes(std::string letters, std::span<const Index> shape, std::string_view subject);

  /// Fails if the shape is past the limits.
  ArrayInfo describe(DType dtype) const;
  /// The one of `values`, which go with the sides, that belongs to an axis.
  Index of(char axis, std::span<const Index> values, Index absent) const;

 private:
  std::string letters_;
  std::span<const Index> shape_;
  std::string_view subject_;
};

}  // namespace tilewise
