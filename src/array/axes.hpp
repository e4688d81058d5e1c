#pragma once

#include <array>
#include <span>
#include <string>

#include "array/array.hpp"
#include "tilewise/error.hpp"

namespace tilewise {

/// The error for axis letters, such as "zyx", that do not fit the array's shape.
struct AxesMismatch : Error {
  AxesMismatch(const Error& error, std::span<const Index> stored)
      : Error(error), shape(stored.begin(), stored.end()) {}

  std::vector<Index> shape;
};

/// Says which dimension of a stored array is which axis.
class Axes {
 public:
  /// `letters` names each dimension, as in "zyxc". It has y, x, and perhaps z, c and t. A dimension
  /// of length 1 may also be b or n, and is dropped. A 1-D array, such as one of labels, is just x.
  /// With no letters, they are guessed. Messages call the array `subject`.
  Axes(std::string letters, std::span<const Index> shape, std::string_view subject);

  /// Whether the letters that a file states are valid for this shape.
  static bool are_valid(std::string_view letters, std::span<const Index> shape);

  /// The plausible letters for a shape that has none, the usual ones first.
  static std::vector<std::string> choices_for(std::span<const Index> shape);

  const std::string& letters() const { return letters_; }
  Index time_points() const { return of('t', shape_, 1); }
  /// Returns the metadata of one time point. Fails if the shape is past the limits.
  ArrayInfo describe(DType dtype) const;
  /// Maps pixels along these axes to the same pixels along the axes that the file itself states,
  /// `own`.
  Affine onto(std::string_view own) const;

  /// Returns the entry of `values`, which has one for each dimension, that belongs to an axis.
  Index of(char axis, std::span<const Index> values, Index absent) const;

 private:
  bool is_guess_;
  std::string letters_;
  std::span<const Index> shape_;
  std::string_view subject_;
};

/// Turns an option's values (one for all axes, or x, y[, z]) into z, y, x. An axis that the array
/// lacks gets `absent`. Fails, with `name` as the subject, unless the values are positive and
/// finite.
std::array<double, 3> positive_per_axis(std::span<const double> values, int rank,
                                        const Message& name, double absent);

/// Fails, with `name` as the subject, unless there is no value, one, or one for each channel.
void check_per_channel(std::span<const double> values, int channels, const Message& name);

}  // namespace tilewise
