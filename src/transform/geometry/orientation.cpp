#include "transform/geometry/orientation.hpp"

#include <ranges>

#include "base/error.hpp"
#include "transform/geometry/geometry.hpp"

namespace tilewise {
namespace {

// The codes of the negative and positive directions along the world's z, y and x.
constexpr std::string_view kDirections = "ISPALR";

size_t world_axis_of(char code) { return kDirections.find(code) / 2; }

}  // namespace

// For an oblique image, the axes closest to a world axis are assigned first.
std::string orientation_of(const ArrayInfo& info) {
  if (info.position.world().space <= 0) return {};
  const Affine map = info.position.to_world();
  std::string codes(info.rank, ' ');
  std::array<bool, 3> is_taken{};
  for (int round = 0; round < info.rank; ++round) {
    std::tuple<double, int, int> best = {-1, kX, kX};
    for (int a = info.first_axis(); a <= kX; ++a) {
      for (int w = 0; w <= kX && codes[kX - a] == ' '; ++w) {
        const double share = std::abs(map.rows[w][a]) / std::max(map.column_norm(a), 1e-300);
        if (!is_taken[w]) best = std::max(best, {share, a, w});
      }
    }
    const auto [share, a, w] = best;
    is_taken[w] = true;
    codes[kX - a] = kDirections[2 * w + (map.rows[w][a] > 0 ? 1 : 0)];
  }
  return codes;
}

void check_orientation(std::string_view codes) {
  const auto has_one_along = [&](size_t axis) {
    return std::ranges::count(codes, axis, world_axis_of) == 1;
  };
  if (codes.size() != kAxes.size() || !std::ranges::all_of(kAxes, has_one_along))
    throw UsageError("give the directions of x, y and z, such as RAS or LPS, or none");
}

AxisOrder AxisOrder::to_orientation(const ArrayInfo& info, std::string_view codes) {
  const std::string own = orientation_of(info);
  if (own.size() != codes.size()) {
    throw UsageError("the model expects a volume in the orientation {}, and the image's is unknown",
                     codes)
        .with_hint("take it as it lies with {}", option("orientation", "none"));
  }
  AxisOrder order;
  for (const int a : kAxes) {
    const auto found = std::ranges::find(own, world_axis_of(codes[kX - a]), world_axis_of);
    order.sources[a] = kX - static_cast<int>(found - own.begin());
    order.flips[a] = *found != codes[kX - a];
  }
  return order;
}

AxisOrder AxisOrder::of_letters(std::string_view letters) {
  AxisOrder order;
  int next = kX;
  for (const char letter : std::views::reverse(letters)) {
    if (const size_t axis = std::string_view("zyx").find(letter); axis != std::string::npos)
      order.sources[next--] = static_cast<int>(axis);
  }
  return order;
}

AxisOrder AxisOrder::inverse() const {
  AxisOrder back;
  for (const int a : kAxes) {
    back.sources[sources[a]] = a;
    back.flips[sources[a]] = flips[a];
  }
  return back;
}

LazyImage AxisOrder::operator()(const LazyImage& image) const {
  if (*this == AxisOrder{} || image.info().rank == 0) return image;
  Affine back = Affine::scaling({});
  for (const int a : kAxes) back.rows[sources[a]][a] = flips[a] ? -1 : 1;
  return move_about_centre(image.with_new_chain(), back, true, {}).with_new_chain();
}

}  // namespace tilewise
