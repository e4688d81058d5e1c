// The steps lead through these spaces: a level, the crop of it, the scaled image, the flipped one,
// and the output. Each step gives the map from its result back to its input. Pixel i covers
// i - 0.5 to i + 0.5, and scaling keeps the image's top left corner in place.

#include "transform/geometry.hpp"

#include <numbers>

#include "core/fail.hpp"
#include "core/per_axis.hpp"
#include "transform/crop.hpp"
#include "transform/warped.hpp"

namespace tilewise {
namespace {

using Triple = std::array<double, 3>;
constexpr int kShift = Affine::kShift;

// The result of the steps so far.
struct Frame {
  Extent extent;
  Affine back;  // To the array that will be sampled.

  void then(const Affine& step, const Extent& result) {
    back = back.after(step);
    extent = result;
  }
};

double centre_of(Index side) { return static_cast<double>(side - 1) / 2; }

int checked_level(const Pyramid& source, const Geometry& geometry) {
  const int level = geometry.level.value_or(0);
  if (level < 0 || level >= std::ssize(source)) {
    fail(Fault::usage, "--level {}: the image has levels 0 to {}", level, source.size() - 1);
  }
  return level;
}

Box crop_box(const ArrayInfo& info, const std::vector<Index>& numbers) {
  if (numbers.empty()) return info.box();
  if (std::ssize(numbers) != Index{2} * info.rank) {
    fail(Fault::usage, "--crop {}: the image has {} axes, so give {}", join(numbers), info.rank,
         info.rank == 3 ? "X,Y,Z,W,H,D" : "X,Y,W,H");
  }
  Box box = info.box();
  for (int i = 0; i < info.rank; ++i) {
    const Index start = numbers[i];
    const Index size = numbers[info.rank + i];
    if (size < 1 || size > kLongestSide || start < -kLongestSide || start > kLongestSide) {
      fail(Fault::usage, "--crop {}: sizes must be at least 1, and no number above 2^40",
           join(numbers));
    }
    box[kX - i] = {start, start + size};
  }
  return box;
}

Triple scale_factors(const ArrayInfo& info, const Geometry& geometry) {
  if (!geometry.scale.empty() && !geometry.mpp.empty()) {
    fail(Fault::usage, "--scale and --mpp both set the size; give one of them");
  }
  if (!geometry.scale.empty()) return positive_per_axis(geometry.scale, info.rank, "--scale", 1);
  if (geometry.mpp.empty()) return {1, 1, 1};
  Triple factors = positive_per_axis(geometry.mpp, info.rank, "--mpp", 1);
  for (int a = info.first_axis(); a <= kX; ++a) {
    if (info.spacing[a] <= 0) {
      fail(Fault::usage, "--mpp {}: the image's spacing is unknown; state it with --source-mpp",
           join(geometry.mpp));
    }
    factors[a] = info.spacing[a] / factors[a];
  }
  return factors;
}

Extent scaled_extent(const Extent& extent, const Triple& factors) {
  Extent scaled{};
  for (const int a : kAxes) {
    const double side = std::floor(static_cast<double>(extent[a]) * factors[a] + 0.5);
    if (side > static_cast<double>(kLongestSide) ||
        factors[a] * static_cast<double>(kLongestSide) < 1) {
      fail(Fault::usage, "--scale or --mpp: a factor of {} is out of range", factors[a]);
    }
    scaled[a] = std::max<Index>(static_cast<Index>(side), 1);
  }
  return scaled;
}

// The coarsest level that is no coarser than the output.
const Level& level_to_shrink(const Pyramid& source, const Triple& factors) {
  constexpr double kTolerance = 1e-6;
  const auto fine_enough = [&](const Level& level) {
    return std::ranges::all_of(kAxes, [&](int a) {
      return level.downsample[a] == 1 || level.downsample[a] * factors[a] <= 1 + kTolerance;
    });
  };
  return *std::find_if(source.rbegin(), source.rend(), fine_enough);
}

Affine flipping(const Frame& frame, const std::string& axes, const ArrayInfo& info) {
  Affine map;
  for (const char name : axes) {
    const auto a = std::ranges::find(kAxisNames, name) - kAxisNames.begin();
    if (a > kX || a < info.first_axis()) {
      fail(Fault::usage, "--flip {}: this image has the axes {}", name,
           info.rank == 3 ? "x, y and z" : "x and y");
    }
    map.rows[a][a] = -map.rows[a][a];
    map.rows[a][kShift] = map.rows[a][a] < 0 ? 2 * centre_of(frame.extent[a]) : 0;
  }
  return map;
}

// Exact at the quarter turns, which must be permutations.
std::pair<double, double> sine_and_cosine(double degrees) {
  if (!std::isfinite(degrees)) fail(Fault::usage, "--rotate {}: give a number of degrees", degrees);
  int quarters = 0;
  const double rest = std::remquo(degrees, 90.0, &quarters) * std::numbers::pi / 180;
  std::pair turn = {std::sin(rest), std::cos(rest)};
  for (int i = 0; i < floor_mod(quarters, 4); ++i) turn = {turn.second, -turn.first};
  return turn;
}

void rotate(Frame& frame, const Geometry& geometry) {
  const auto [sine, cosine] = sine_and_cosine(geometry.rotate);
  Extent result = frame.extent;
  if (geometry.expand) {
    const auto covering = [&](int along, int across) {
      const double side = std::abs(cosine) * static_cast<double>(frame.extent[along]) +
                          std::abs(sine) * static_cast<double>(frame.extent[across]);
      return static_cast<Index>(std::ceil(side - 1e-6));
    };
    result = {result[kZ], covering(kY, kX), covering(kX, kY)};
  }
  Affine map;
  map.rows[kY] = {0, cosine, sine, 0};
  map.rows[kX] = {0, -sine, cosine, 0};
  for (const int a : {kY, kX}) {
    map.rows[a][kShift] = centre_of(frame.extent[a]) - map.rows[a][kY] * centre_of(result[kY]) -
                          map.rows[a][kX] * centre_of(result[kX]);
  }
  frame.then(map, result);
}

// The physical length of one step along each of the output's axes.
Triple spacing_after(const Affine& back, const Triple& spacing) {
  Triple result{};
  for (const int out : kAxes) {
    bool known = true;
    for (const int a : kAxes) {
      known = known && (back.rows[a][out] == 0 || spacing[a] > 0);
      result[out] = std::hypot(result[out], back.rows[a][out] * spacing[a]);
    }
    if (!known) result[out] = 0;
  }
  return result;
}

Interpolation interpolation_for(const Geometry& geometry, bool labels) {
  if (!labels) return geometry.interpolation.value_or(Interpolation::linear);
  if (geometry.interpolation.value_or(Interpolation::nearest) != Interpolation::nearest) {
    fail(Fault::usage, "--interp: this image holds labels, which cannot be blended; use nearest");
  }
  return Interpolation::nearest;
}

ArrayPtr with_fill(const ArrayPtr& array, const Geometry& geometry) {
  ArrayInfo info = array->info();
  check_per_channel(geometry.fill, info.channels, "--fill");
  for (const double value : geometry.fill) {
    const bool in_range = value >= lowest_of(info.dtype) && value <= highest_of(info.dtype);
    if (info.dtype == DType::f32 ? !in_range && !std::isnan(value)
                                 : !in_range || value != std::floor(value)) {
      fail(Fault::usage, "--fill {}: this is not a value of the image's type, {}", value,
           name_of(info.dtype));
    }
  }
  if (!geometry.fill.empty()) info.background = geometry.fill;
  info.labels = info.labels || geometry.labels;
  return redescribe(array, std::move(info));
}

}  // namespace

ArrayPtr apply_geometry(const Pyramid& source, const Geometry& geometry) {
  const Level& base = source[checked_level(source, geometry)];
  const ArrayInfo& given = base.array->info();
  if (given.rank == 0) fail(Fault::usage, "this result has no spatial axes to transform");
  const Box box = crop_box(given, geometry.crop);
  const Triple factors = scale_factors(given, geometry);
  Warp warp{.interpolation = interpolation_for(geometry, given.labels || geometry.labels)};
  const bool blends = warp.interpolation != Interpolation::nearest;
  const Level& level = blends && !geometry.level ? level_to_shrink(source, factors) : base;

  // On a coarser level the crop's edges fall within pixels, and those pixels are kept.
  Frame frame{scaled_extent(box.extent(), factors)};
  Box window;
  for (const int a : kAxes) {
    const double coarser = level.downsample[a] / base.downsample[a];
    const double begin = static_cast<double>(box[a].begin) / coarser;
    window[a] = {static_cast<Index>(std::floor(begin)),
                 static_cast<Index>(std::ceil(static_cast<double>(box[a].end) / coarser - 1e-6))};
    if (box[a].end == given.extent[a]) window[a].end = level.array->info().extent[a];
    window[a].end = std::max(window[a].end, window[a].begin + 1);
    const double step = 1 / (factors[a] * coarser);
    frame.back.rows[a][a] = step;
    frame.back.rows[a][kShift] = (step - 1) / 2 + (begin - std::floor(begin));
    if (blends) warp.widening[a] = std::max(step, 1.0);
  }
  frame.then(flipping(frame, geometry.flip, given), frame.extent);
  rotate(frame, geometry);
  warp.to_source = frame.back;

  ArrayPtr cropped = crop(with_fill(level.array, geometry), window, geometry.border);
  ArrayInfo info = cropped->info();
  check_limits(info, "--crop");
  info.extent = frame.extent;
  info.spacing = spacing_after(frame.back, info.spacing);
  check_limits(info, "the transformed image");
  return warped(std::move(cropped), warp, geometry.border, std::move(info));
}

}  // namespace tilewise
