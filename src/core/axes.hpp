#pragma once

#include <span>
#include <string>

#include "core/array.hpp"

namespace tilewise {

/// Which of an array's sides is which axis.
class Axes {
 public:
  /// `letters` has y, x, and perhaps z, c and t. A side of length 1 may also be b or n, and is
  /// dropped. A list, such as one of labels, is just x. With no letters, they are guessed. Messages
  /// call the array `subject`.
  Axes(std::string letters, std::span<const Index> shape, std::string_view subject);

  /// Whether a file's own letters will do.
  static bool suit(std::string_view letters, std::span<const Index> shape);

  /// The plausible letters for a shape that has none, the usual ones first.
  static std::vector<std::string> choices_for(std::span<const Index> shape);

  const std::string& letters() const { return letters_; }
  Index time_points() const { return of('t', shape_, 1); }
  /// One time point. Fails if the shape is past the limits.
  ArrayInfo describe(DType dtype) const;
  /// From pixels along these axes to the same pixels along those that the file itself calls `own`.
  Affine onto(std::string_view own) const;

  /// The one of `values`, which go with the sides, that belongs to an axis.
  Index of(char axis, std::span<const Index> values, Index absent) const;

 private:
  bool is_guess_;
  std::string letters_;
  std::span<const Index> shape_;
  std::string_view subject_;
};

}  // namespace tilewise
