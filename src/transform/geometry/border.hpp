#pragma once

#include "array/array.hpp"

namespace tilewise {

/// The border rule (padding mode) along each axis.
struct Borders {
  Borders(Border all) : along{all, all, all} {}

  std::array<Border, 3> along;
};

/// A reader of AccessOrder::any for the array, padded infinitely by a border rule. The constant
/// border is `fill`, or else the array's background.
std::unique_ptr<Reader> open_with_border(const Array& array, Job& job, const Box& region,
                                         const Borders& borders, std::optional<double> fill = {});

/// Returns the pixel if any weighted mean of copies of it is bitwise equal to it. Only then can a
/// filter skip a constant tile without the result depending on the tiling.
std::optional<Pixel> if_unchanged_by_filters(std::optional<Pixel> pixel, DType dtype);

}  // namespace tilewise
