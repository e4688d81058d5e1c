#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

namespace tilewise {

using Index = std::int64_t;

/// Every array has three spatial axes. An image is one plane deep.
inline constexpr int kZ = 0;
inline constexpr int kY = 1;
inline constexpr int kX = 2;
inline constexpr std::array<int, 3> kAxes = {kZ, kY, kX};
inline constexpr std::array<char, 3> kAxisNames = {'z', 'y', 'x'};

using Point = std::array<Index, 3>;
using Extent = std::array<Index, 3>;

constexpr Index floor_div(Index a, Index b) { return a / b - (a % b < 0 ? 1 : 0); }
constexpr Index ceil_div(Index a, Index b) { return -floor_div(-a, b); }
constexpr Index floor_mod(Index a, Index b) { return a - floor_div(a, b) * b; }
constexpr Index round_up(Index a, Index multiple) { return ceil_div(a, multiple) * multiple; }
constexpr Index volume(const Extent& extent) { return extent[kZ] * extent[kY] * extent[kX]; }

/// The indices from `begin` up to, but not including, `end`.
struct Interval {
  Index begin = 0;
  Index end = 0;

  constexpr Index size() const { return std::max<Index>(end - begin, 0); }
  constexpr bool empty() const { return end <= begin; }
  constexpr bool contains(Index i) const { return begin <= i && i < end; }
  constexpr bool operator==(const Interval&) const = default;
};

/// Returns part number `i` of `count` near-equal parts of the indices from 0 to `size`.
constexpr Interval part_of(Index size, Index i, Index count) {
  return {size * i / count, size * (i + 1) / count};
}

constexpr Interval intersect(Interval a, Interval b) {
  return {std::max(a.begin, b.begin), std::min(a.end, b.end)};
}

/// The smallest interval that holds both.
constexpr Interval hull(Interval a, Interval b) {
  if (a.empty()) return b;
  if (b.empty()) return a;
  return {std::min(a.begin, b.begin), std::max(a.end, b.end)};
}

/// A rectangular set of pixels, in the coordinates of the whole array.
struct Box {
  std::array<Interval, 3> axes;

  static constexpr Box at(const Point& origin, const Extent& extent) {
    Box box;
    for (const int a : kAxes) box[a] = {origin[a], origin[a] + extent[a]};
    return box;
  }
  static constexpr Box of(const Extent& extent) { return at({}, extent); }

  constexpr Interval& operator[](int axis) { return axes[axis]; }
  constexpr const Interval& operator[](int axis) const { return axes[axis]; }
  constexpr bool operator==(const Box&) const = default;

  constexpr Point origin() const { return {axes[kZ].begin, axes[kY].begin, axes[kX].begin}; }
  constexpr Extent extent() const { return {axes[kZ].size(), axes[kY].size(), axes[kX].size()}; }
  constexpr Index volume() const { return tilewise::volume(extent()); }
  constexpr bool empty() const { return axes[kZ].empty() || axes[kY].empty() || axes[kX].empty(); }

  constexpr bool contains(const Box& other) const {
    return other.empty() || std::ranges::all_of(kAxes, [&](int a) {
             return intersect(axes[a], other[a]) == other[a];
           });
  }
  /// This box with one axis replaced.
  constexpr Box with(int axis, Interval interval) const {
    Box box = *this;
    box[axis] = interval;
    return box;
  }
  /// This box moved by `sign` times `offset`.
  constexpr Box shifted(const Point& offset, Index sign = 1) const {
    Point moved = origin();
    for (const int a : kAxes) moved[a] += sign * offset[a];
    return at(moved, extent());
  }
};

constexpr Box intersect(const Box& a, const Box& b) {
  return {{intersect(a[kZ], b[kZ]), intersect(a[kY], b[kY]), intersect(a[kX], b[kX])}};
}

/// Returns the bounding box of both, computed along each axis separately.
constexpr Box hull(const Box& a, const Box& b) {
  return {{hull(a[kZ], b[kZ]), hull(a[kY], b[kY]), hull(a[kX], b[kX])}};
}

/// Calls `visit(z, y)` for each row of the box.
template <class Visit>
void for_each_row(const Box& box, Visit visit) {
  if (box.empty()) return;
  for (Index z = box[kZ].begin; z < box[kZ].end; ++z) {
    for (Index y = box[kY].begin; y < box[kY].end; ++y) visit(z, y);
  }
}

}  // namespace tilewise
