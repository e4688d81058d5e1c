#include "objects/measure/summary.hpp"

#include "objects/measure/convex_hull.hpp"
#include "objects/runs.hpp"

namespace tilewise::objects {

void Summary::clear(size_t channels) {
  shape = {};
  intensities.assign(channels, {});
  hull.clear();
}

// The scatter is merged about the means (Chan et al., 1979), so large coordinates lose no digits.
void Summary::merge(const Summary& other) {
  for (size_t c = 0; c < intensities.size(); ++c) intensities[c].merge(other.intensities[c]);
  const Shape& added = other.shape;
  shape.ring_pixels += added.ring_pixels;
  if (added.pixels == 0) return;
  const auto before = static_cast<double>(shape.pixels);
  shape.pixels += added.pixels;
  const double share = static_cast<double>(added.pixels) / static_cast<double>(shape.pixels);
  Triple gap{};
  for (const int a : kAxes) gap[a] = added.mean[a] - shape.mean[a];
  for (const int a : kAxes) {
    for (const int k : kAxes)
      shape.scatter[a][k] += added.scatter[a][k] + gap[a] * gap[k] * before * share;
    shape.mean[a] += gap[a] * share;
    shape.low[a] = std::min(shape.low[a], added.low[a]);
    shape.high[a] = std::max(shape.high[a], added.high[a]);
    shape.steps[a] += added.steps[a];
  }
  shape.box = tilewise::hull(shape.box, added.box);
  std::tie(shape.label, shape.score) = std::tie(added.label, added.score);
  if (hull.size() + other.hull.size() > hull.capacity()) {
    keep_plane_hulls(hull);
    hull.reserve(2 * (hull.size() + other.hull.size()));
  }
  hull.insert(hull.end(), other.hull.begin(), other.hull.end());
}

void Summary::write(const Point& origin, std::vector<std::byte>& bytes) const {
  const auto append = [&](auto values) {
    const auto own = std::as_bytes(values);
    bytes.insert(bytes.end(), own.begin(), own.end());
  };
  append(std::span(&shape, 1));
  append(std::span(intensities));
  for (const auto& [z, y, x] : hull) {
    const Packed packed = pack({z - origin[kZ], y - origin[kY], x - origin[kX]});
    append(std::span(&packed, 1));
  }
}

void Summary::read(const Point& origin, std::span<const std::byte> bytes) {
  const auto take = [&](auto values) {
    const auto own = std::as_writable_bytes(values);
    std::ranges::copy(bytes.first(own.size()), own.begin());
    bytes = bytes.subspan(own.size());
  };
  take(std::span(&shape, 1));
  take(std::span(intensities));
  hull.clear();
  for (Packed packed = 0; !bytes.empty(); hull.push_back(unpack(packed, origin)))
    take(std::span(&packed, 1));
}

}  // namespace tilewise::objects
