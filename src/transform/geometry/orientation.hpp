#pragma once

#include "transform/lazy_image.hpp"

namespace tilewise {

/// A permutation of an image's axes, with flips.
struct AxisOrder {
  /// Returns the order that gives an image's x, y and z these directions, such as "RAS". Fails if
  /// the image has no orientation.
  static AxisOrder to_orientation(const ArrayInfo& info, std::string_view codes);
  /// Returns the order of the spatial axes among letters such as "zyxc", slowest first.
  static AxisOrder of_letters(std::string_view letters);

  bool operator==(const AxisOrder&) const = default;
  AxisOrder inverse() const;
  LazyImage operator()(const LazyImage& image) const;

  /// Permutes values for the source's x, y and z to those for the result's. One value stands for
  /// all.
  template <class T>
  std::vector<T> permuted(const std::vector<T>& values) const {
    std::vector<T> result = values;
    for (int i = 0; i < std::ssize(values); ++i) {
      if (i > kX || kX - sources[kX - i] >= std::ssize(values)) return values;
      result[i] = values[kX - sources[kX - i]];
    }
    return result;
  }

  std::array<int, 3> sources = kAxes;  ///< The source axis of each axis of the result.
  std::array<bool, 3> flips{};
};

/// Returns the nearest anatomical direction of x, y and z, as nibabel's axis codes, such as "RAS".
/// Empty unless the image has patient coordinates.
std::string orientation_of(const ArrayInfo& info);

/// Fails unless the codes are one each of R or L, A or P, and S or I.
void check_orientation(std::string_view codes);

}  // namespace tilewise
