#pragma once

#include "plan/schedule.hpp"

// A mask leaves parts of an image out. Outputs there are 0, and no statistic counts them, but they
// are still computed where the rest needs them.

namespace tilewise {

/// The square cells of a grid over an image that are wanted.
struct Mask {
  using Rows = std::vector<std::vector<Interval>>;

  Index cell = 1;  ///< Its side, in the image's pixels.
  Extent cells{};
  std::span<const std::vector<Interval>> rows;  ///< The runs of cells in each.
};

/// A mask on a tensor of another resolution. A pixel is wanted if its centre is.
class MaskOver {
 public:
  /// The tensor's first pixel begins at `lead` in the image, and each is `stride` long.
  MaskOver(const Mask& mask, const Extent& extent, const Triple& lead, const Triple& stride);
  MaskOver(const Mask& mask, const Graph& graph, int node);

  Interval pixels_of(int axis, Interval cells) const;
  /// Boxes that divide the wanted pixels of this one.
  std::vector<Box> wanted_in(const Box& box) const;
  bool is_empty() const;
  /// Sets the other pixels to 0.
  void blank(const View& view) const;

 private:
  Mask mask_;
  std::array<std::vector<Index>, 3> edges_;  // The first pixel of each cell, and the last's end.
};

/// The cells whose pixels the wanted ones draw on, at any layer. A gradient is 0 outside them.
Mask::Rows cells_drawn_on(const Mask& mask, const Graph& graph);

/// Finds the parts of a pass's strips that are worth sweeping.
class Coverage {
 public:
  Coverage(const Mask& mask, const Graph& graph, const Pass& pass);

  /// Given what each task makes in a strip, what each final one should make in each sweep. The
  /// sweeps go from top to bottom.
  std::vector<std::vector<Box>> parts(const std::vector<Box>& strip) const;

 private:
  Interval span_of(int axis, Interval cells, size_t final) const;
  Interval cells_behind(int axis, const std::vector<Box>& strip) const;
  std::vector<Box> gather(const std::vector<Box>& bands) const;

  Mask mask_;
  std::vector<size_t> finals_;
  std::array<std::vector<Interval>, 3> spans_;  // What a cell needs: [cell][final task].
  double border_ = 0;                           // What a sweep computes beyond its cells, in cells.
};

}  // namespace tilewise
