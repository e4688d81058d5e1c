#pragma once

#include "plan/schedule.hpp"

// A mask leaves parts of an image out. Outputs there are 0, and no statistic counts them, but they
// are still computed where the rest needs them.

namespace tilewise {

/// A coarse mask: the cells of a square grid over an image whose outputs are wanted.
struct Mask {
  using Rows = std::vector<std::vector<Interval>>;

  Index cell = 1;  ///< The side of a cell, in the image's pixels.
  Extent cells{};
  std::span<const std::vector<Interval>> rows;  ///< The runs of wanted cells in each row.
};

/// A mask on a tensor of another resolution. A pixel is wanted if its centre is.
class ResampledMask {
 public:
  /// The tensor's first pixel begins at `offset` in the image, and each is `stride` long.
  ResampledMask(const Mask& mask, const Extent& extent, const Triple& offset, const Triple& stride);
  ResampledMask(const Mask& mask, const Graph& graph, int node);

  Interval pixels_of(int axis, Interval cells) const;
  /// Returns disjoint boxes that cover the wanted pixels of this one.
  std::vector<Box> wanted_in(const Box& box) const;
  bool is_empty() const;
  /// Sets the pixels outside the mask to 0.
  void zero_outside(const View& view) const;

 private:
  Mask mask_;
  std::array<std::vector<Index>, 3> edges_;  // The first pixel of each cell, and the last's end.
};

/// Returns the cells whose pixels the wanted ones depend on, at any layer. A gradient is 0 outside
/// them.
Mask::Rows required_cells(const Mask& mask, const Graph& graph);

/// Finds the parts of a pass's strips that a mask needs, so that the rest can be skipped.
class ActiveRegions {
 public:
  ActiveRegions(const Mask& mask, const Graph& graph, const Pass& pass);

  /// Takes what each task computes in a strip, and returns what each final task should compute in
  /// each of those parts, from top to bottom.
  std::vector<std::vector<Box>> parts(const std::vector<Box>& strip) const;

 private:
  Interval span_of(int axis, Interval cells, size_t final) const;
  Interval cells_under(int axis, const std::vector<Box>& strip) const;
  std::vector<Box> gather(const std::vector<Box>& bands) const;

  Mask mask_;
  std::vector<size_t> finals_;
  std::array<std::vector<Interval>, 3> spans_;  // What a cell needs: [cell][final task].
  double border_ = 0;                           // What a sweep computes beyond its cells, in cells.
};

}  // namespace tilewise
