#pragma once

#include <span>

#include "base/box.hpp"

namespace tilewise::tiff {

/// TIFF's Predictor, for rows of samples that are 1, 2, 4 or 8 bytes.
struct Predictor {
  /// Writes the row as a codec takes it, for a file in this machine's byte order.
  void apply(const std::byte* row, std::byte* to) const;
  /// Turns a row that a codec gave into this machine's samples. `scratch` holds a row.
  void undo(std::byte* row, std::byte* scratch) const;

  int kind;  ///< The tag's value.
  Index sample_bytes;
  Index channels;
  Index row_bytes;
  bool swapped = false;  ///< The file has the other byte order.
};

}  // namespace tilewise::tiff
