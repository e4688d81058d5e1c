#pragma once

#include "backend/cuda/staging_stream.hpp"
#include "image_ops/warp.hpp"

namespace tilewise::cuda {

/// The source pixels that a box of a warp reads. For an affine warp within a plane those are a
/// parallelogram, which at 30 degrees is little more than half of its bounding box.
class WarpFootprint {
 public:
  WarpFootprint(const Warp& warp, const View& source, const Box& out);

  /// Returns what it takes of `StagingStream::kBytes`.
  Index staged_bytes() const;
  kernel::WarpSource put(StagingStream& staging) const;

 private:
  Index pixel_bytes() const;
  Interval columns_of(Index y) const;

  View bounds_;
  std::vector<Interval>
      columns_;  // For each run of a few rows. If empty, all of `bounds_` is read.
};

}  // namespace tilewise::cuda
