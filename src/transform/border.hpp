#pragma once

#include "core/array.hpp"

namespace tilewise {

/// Extends an array without end, by a border rule.
struct Surround {
  Extent extent;  ///< The array's.
  Border border = Border::constant;
  Pixel fill;

  /// The constant border is the array's background.
  static Surround of(const ArrayInfo& info, Border border);

  /// Opens the part of the array that reads within `region` draw on.
  std::unique_ptr<Reader> open(const Array& array, Job& job, const Box& region) const;
  /// Fills any box of that region.
  void read(Reader& reader, const View& out) const;
  /// As the Reader's, for any box of that region.
  std::optional<View> peek(Reader& reader, const Box& box) const;
  std::optional<Pixel> plain(Reader& reader, const Box& box) const;
};

/// The pixel, if a weighted mean of copies of it is sure to have just its bits again. Only then can
/// a filter skip its work without the result depending on how it was tiled.
std::optional<Pixel> if_unchanged_by_filters(std::optional<Pixel> pixel, DType dtype);

}  // namespace tilewise
