#include "backend/detour.hpp"

#include "backend/detour_math.hpp"

namespace tilewise {
namespace {

Bounds bounds_of(const Affine& map, const Bounds& from) {
  Bounds result{};
  for (const int a : kAxes) {
    const auto& row = map.rows[a];
    result.low[a] = result.high[a] = row[Affine::kShift];
    for (const int k : kAxes) {
      result.low[a] += std::min(row[k] * from.low[k], row[k] * from.high[k]);
      result.high[a] += std::max(row[k] * from.low[k], row[k] * from.high[k]);
    }
  }
  return result;
}

Bounds bounds_of(const Elastic& elastic, const Bounds& from) { return elastic.bounds(from); }

Bounds bounds_of(const Fence& fence, const Bounds& from) {
  constexpr double kDoubt = 0x1p-12;  // These bounds and a traced position round differently.
  Bounds result{};
  for (const int a : kAxes) {
    const auto side = static_cast<double>(fence.extent[a]);
    const double first = brought_back(from.low[a], side, fence.border);
    const double last = brought_back(from.high[a], side, fence.border);
    std::tie(result.low[a], result.high[a]) = std::minmax(first, last);
    if (fence.border == Border::constant || fence.border == Border::edge) continue;
    const double first_period = std::floor((from.low[a] + 0.5 - kDoubt) / side);
    const double seams = std::floor((from.high[a] + 0.5 + kDoubt) / side) - first_period;
    const bool whole = seams > (fence.border == Border::wrap ? 0 : 1);
    const bool turns_at_end = std::fmod(first_period, 2) == 0;
    if (whole || (seams == 1 && !turns_at_end)) result.low[a] = -0.5;
    if (whole || (seams == 1 && turns_at_end)) result.high[a] = side - 0.5;
  }
  return result;
}

}  // namespace

bool Fence::holds(const Bounds& bounds) const {
  return std::ranges::all_of(kAxes, [&](int a) {
    return bounds.low[a] >= -kFenceLeeway &&
           bounds.high[a] <= static_cast<double>(extent[a] - 1) + kFenceLeeway;
  });
}

Bounds bounds_after(const Leg& leg, const Bounds& from) {
  return std::visit([&](const auto& each) { return bounds_of(each, from); }, leg);
}

Tracer::Tracer(std::span<const Leg> legs) : legs_(legs) {
  for (const Leg& leg : legs) {
    if (const auto* elastic = std::get_if<Elastic>(&leg)) movers_.emplace_back(*elastic);
  }
}

void Tracer::trace(std::span<Triple> positions, std::span<const Pixel*> fills) {
  auto mover = movers_.begin();
  for (const Leg& leg : legs_) {
    if (const auto* map = std::get_if<Affine>(&leg)) {
      std::ranges::transform(positions, positions.begin(), *map);
    } else if (const auto* fence = std::get_if<Fence>(&leg)) {
      const Triple sides = to_triple(fence->extent);
      for (size_t i = 0; i < positions.size(); ++i) {
        if (confine(positions[i], sides, fence->border) && fills[i] == nullptr)
          fills[i] = &fence->fill;
      }
    } else {
      std::ranges::transform(positions, positions.begin(), std::ref(*mover++));
    }
  }
}

Triple Tracer::trace(Triple position) {
  const Pixel* fill = nullptr;
  trace({&position, 1}, {&fill, 1});
  return position;
}

}  // namespace tilewise
