#pragma once

#include "runtime/active_regions.hpp"

namespace tilewise {

/// A mask that owns its rows.
class OwnedMask {
 public:
  /// The cells that are not 0 in a plane of bytes, and those within `margin` cells of them.
  OwnedMask(const View& plane, Index cell, Index margin);

  Mask mask() const { return {cell_, extent_, rows_}; }

 private:
  Index cell_;
  Extent extent_;
  Mask::Rows rows_;
};

inline std::optional<Mask> mask_of(const std::optional<OwnedMask>& cells) {
  return cells ? std::optional(cells->mask()) : std::nullopt;
}

}  // namespace tilewise
