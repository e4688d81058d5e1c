#pragma once

#include <span>

#include "base/box.hpp"

namespace tilewise::tiff {

/// TIFF's Predictor, for rows of samples that are 1, 2, 4 or 8 bytes.
struct Predictor {
  /// Applies the predictor to a row before compression, for a file in this machine's byte order.
  void apply(const std::byte* row, std::byte* to) const;
  /// Undoes the predictor on a decompressed row, giving native byte order. `scratch` holds a row.
  void undo(std::byte* row, std::byte* scratch) const;

  int kind;  ///< The tag's value.
  Index sample_bytes;
  Index channels;
  Index row_bytes;
  bool swapped = false;  ///< The file has the other byte order.
};

}  // namespace tilewise::tiff
