#include "backend/cuda/warp_footprint.hpp"

#include <cmath>
#include <cstring>

namespace tilewise::cuda {
namespace {

constexpr Index kRowsPerRun = 4;

// Returns the least and the greatest x of a convex polygon, between two values of y.
std::array<double, 2> span_between(std::span<const Triple> corners, double top, double bottom) {
  std::array span = {HUGE_VAL, -HUGE_VAL};
  const auto add = [&](double x) { span = {std::min(span[0], x), std::max(span[1], x)}; };
  for (size_t i = 0; i < corners.size(); ++i) {
    const Triple& from = corners[i];
    const Triple& to = corners[(i + 1) % corners.size()];
    if (top <= from[kY] && from[kY] <= bottom) add(from[kX]);
    for (const double y : {top, bottom}) {
      if ((from[kY] < y) != (to[kY] < y))
        add(std::lerp(from[kX], to[kX], (y - from[kY]) / (to[kY] - from[kY])));
    }
  }
  return span;
}

}  // namespace

WarpFootprint::WarpFootprint(const Warp& warp, const View& source, const Box& out)
    : bounds_(source.crop(warp.source_box(out))) {
  const Box& box = bounds_.box;
  if (source.space == MemorySpace::device || !warp.chain.empty() || out[kZ].size() > 1 ||
      box[kZ].size() > 1)
    return;
  const auto corner = [&](Index y, Index x) {
    return warp.to_source(to_triple({out[kZ].begin, y, x}));
  };
  const std::array corners = {
      corner(out[kY].begin, out[kX].begin), corner(out[kY].begin, out[kX].end - 1),
      corner(out[kY].end - 1, out[kX].end - 1), corner(out[kY].end - 1, out[kX].begin)};
  // A tap is at most this far from its position, which a kernel may have rounded.
  const auto reach = [&](int axis) { return static_cast<double>(warp.taps(axis).count) / 2 + 1; };
  for (Index y = box[kY].begin; y < box[kY].end; y += kRowsPerRun) {
    const auto [left, right] = span_between(corners, static_cast<double>(y) - reach(kY),
                                            static_cast<double>(y + kRowsPerRun - 1) + reach(kY));
    Interval& columns = columns_.emplace_back();
    if (left > right) continue;
    columns = intersect(box[kX], {static_cast<Index>(std::ceil(left - reach(kX))),
                                  static_cast<Index>(std::floor(right + reach(kX))) + 1});
  }
}

Interval WarpFootprint::columns_of(Index y) const {
  return columns_[(y - bounds_.box[kY].begin) / kRowsPerRun];
}

Index WarpFootprint::pixel_bytes() const {
  Index pixels = 0;
  for (const Interval columns : columns_) pixels += kRowsPerRun * columns.size();
  return pixels * bounds_.pixel_bytes();
}

Index WarpFootprint::staged_bytes() const {
  if (columns_.empty()) return StagingStream::bytes_for(bounds_);
  return StagingStream::bytes_for(pixel_bytes()) +
         StagingStream::bytes_for(bounds_.box[kY].size() * Index{sizeof(int32_t)});
}

kernel::WarpSource WarpFootprint::put(StagingStream& staging) const {
  if (columns_.empty()) return {staging.put(bounds_)};
  const Box& box = bounds_.box;
  const Index size = bounds_.pixel_bytes();
  std::vector<int32_t> offsets;
  Tensor tensor = Tensor::of(bounds_);
  tensor.stride[kY] = 0;
  tensor.data = staging.put(pixel_bytes(), [&](std::byte* to) {
    for (Index y = box[kY].begin, done = 0; y < box[kY].end;
         done += columns_of(y++).size() * size) {
      const Interval columns = columns_of(y);
      offsets.push_back(static_cast<int32_t>(done - (columns.begin - box[kX].begin) * size));
      if (!columns.empty())
        std::memcpy(to + done, bounds_.at(box[kZ].begin, y, columns.begin), columns.size() * size);
    }
  });
  return {tensor, staging.put<int32_t>(offsets)};
}

}  // namespace tilewise::cuda
