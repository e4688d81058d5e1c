#include "image_ops/warp_chain.hpp"

#include "image_ops/warp_chain_math.hpp"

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

Bounds bounds_of(const BorderClamp& border_clamp, const Bounds& from) {
  constexpr double kTolerance = 0x1p-12;  // These bounds and a traced position round differently.
  Bounds result{};
  for (const int a : kAxes) {
    const auto side = static_cast<double>(border_clamp.extent[a]);
    const double first = apply_border(from.low[a], side, border_clamp.border);
    const double last = apply_border(from.high[a], side, border_clamp.border);
    std::tie(result.low[a], result.high[a]) = std::minmax(first, last);
    if (border_clamp.border == Border::constant || border_clamp.border == Border::edge) continue;
    const double first_period = std::floor((from.low[a] + 0.5 - kTolerance) / side);
    const double seams = std::floor((from.high[a] + 0.5 + kTolerance) / side) - first_period;
    const bool whole = seams > (border_clamp.border == Border::wrap ? 0 : 1);
    const bool turns_at_end = std::fmod(first_period, 2) == 0;
    if (whole || (seams == 1 && !turns_at_end)) result.low[a] = -0.5;
    if (whole || (seams == 1 && turns_at_end)) result.high[a] = side - 0.5;
  }
  return result;
}

}  // namespace

bool BorderClamp::contains(const Bounds& bounds) const {
  return std::ranges::all_of(kAxes, [&](int a) {
    return bounds.low[a] >= -kBorderClampTolerance &&
           bounds.high[a] <= static_cast<double>(extent[a] - 1) + kBorderClampTolerance;
  });
}

Bounds bounds_after(const WarpStage& stage, const Bounds& from) {
  return std::visit([&](const auto& each) { return bounds_of(each, from); }, stage);
}

ChainEvaluator::ChainEvaluator(std::span<const WarpStage> stages) : stages_(stages) {
  for (const WarpStage& stage : stages) {
    if (const auto* elastic = std::get_if<Elastic>(&stage)) fields_.emplace_back(*elastic);
  }
}

void ChainEvaluator::evaluate(std::span<Triple> positions, std::span<const Pixel*> fills) {
  auto field = fields_.begin();
  for (const WarpStage& stage : stages_) {
    if (const auto* map = std::get_if<Affine>(&stage)) {
      std::ranges::transform(positions, positions.begin(), *map);
    } else if (const auto* border_clamp = std::get_if<BorderClamp>(&stage)) {
      const Triple sizes = to_triple(border_clamp->extent);
      for (size_t i = 0; i < positions.size(); ++i) {
        if (clamp_position(positions[i], sizes, border_clamp->border) && fills[i] == nullptr)
          fills[i] = &border_clamp->fill;
      }
    } else {
      field++->move(positions);
    }
  }
}

Triple ChainEvaluator::evaluate(Triple position) {
  const Pixel* fill = nullptr;
  evaluate({&position, 1}, {&fill, 1});
  return position;
}

}  // namespace tilewise
