#include "io/tiff/geo.hpp"

#include <charconv>

#include "core/fail.hpp"
#include "core/units.hpp"
#include "io/geo/georeference.hpp"

namespace tilewise::tiff {
namespace {

constexpr int kShift = Affine::kShift;

constexpr int kPixelScale = 33550;
constexpr int kTiePoints = 33922;
constexpr int kTransformation = 34264;
constexpr int kKeyDirectory = 34735;
constexpr int kKeyNumbers = 34736;
constexpr int kKeyWords = 34737;
constexpr int kNoData = 42113;

constexpr int kRasterTypeKey = 1025;
constexpr int kPixelIsPoint = 2;
constexpr int kLinearUnitKey = 3076;
constexpr int kMetre = 9001;

// After a header, each key is four numbers, of which the last is its value.
int key_value(std::span<const uint16_t> directory, int key) {
  for (size_t at = 4; at + 4 <= directory.size(); at += 4) {
    if (directory[at] == key) return directory[at + 3];
  }
  return 0;
}

// From version 1.1 a file may leave its unit to its EPSG code, of which we know the usual ones.
bool is_in_metres(std::span<const uint16_t> directory) {
  constexpr int kProjectionKey = 3072;
  constexpr int kWebMercator = 3857;
  constexpr Interval kUtmZones = {32601, 32761};
  const int unit = key_value(directory, kLinearUnitKey);
  const int code = key_value(directory, kProjectionKey);
  return unit == kMetre || (unit == 0 && (code == kWebMercator || kUtmZones.contains(code)));
}

// From pixel centres to the file's raster coordinates.
Affine to_raster(const Georeference& georeference) {
  const double half = key_value(georeference.keys, kRasterTypeKey) == kPixelIsPoint ? 0 : 0.5;
  return Affine::shifting({0, half, half});
}

std::optional<Affine> read_map(const Handle& tiff) {
  Affine map;
  const auto matrix = tiff.array<double>(kTransformation);
  const auto scale = tiff.array<double>(kPixelScale);
  const auto tie = tiff.array<double>(kTiePoints);
  if (matrix.size() == 16) {
    map.rows[kX] = {0, matrix[1], matrix[0], matrix[3]};
    map.rows[kY] = {0, matrix[5], matrix[4], matrix[7]};
  } else if (scale.size() >= 2 && tie.size() >= 6) {
    map.rows[kX] = {0, 0, scale[0], tie[3] - tie[0] * scale[0]};
    map.rows[kY] = {0, -scale[1], 0, tie[4] + tie[1] * scale[1]};
  } else {
    return std::nullopt;
  }
  const Triple probe = map({1, 1, 1});
  return std::isfinite(probe[kY] + probe[kX]) ? std::optional(map) : std::nullopt;
}

}  // namespace

void read_georeference(const Handle& tiff, ArrayInfo& info) {
  const std::string_view no_data = tiff.text(kNoData);
  if (double value = 0; std::from_chars(no_data.begin(), no_data.end(), value).ec == std::errc{}) {
    info.no_data = value;
  }
  const std::optional<Affine> map = read_map(tiff);
  if (!map) return;
  const auto directory = tiff.array<uint16_t>(kKeyDirectory);
  const auto numbers = tiff.array<double>(kKeyNumbers);
  const Georeference georeference = {{directory.begin(), directory.end()},
                                     {numbers.begin(), numbers.end()},
                                     std::string(tiff.text(kKeyWords))};
  World world{.kind = World::Kind::map,
              .from_pixels = map->after(to_raster(georeference)),
              .georeference = std::make_shared<const Georeference>(georeference)};
  if (is_in_metres(directory)) world.micrometres = {0, 1e6, 1e6};
  info.placement = Placement(std::move(world));
}

void write_georeference(const ArrayInfo& info, DirectoryWriter& directory) {
  if (info.no_data) {
    std::array<char, 32> digits{};
    char* end = with_type(info.dtype, [&]<class T>(T) {
      if constexpr (std::is_integral_v<T>)
        return std::to_chars(digits.begin(), digits.end(), saturate<T>(*info.no_data)).ptr;
      return std::to_chars(digits.begin(), digits.end(), *info.no_data).ptr;
    });
    directory.add_text(kNoData, {digits.begin(), end});
  }
  const World& world = info.placement.world();
  if (world.kind != World::Kind::map) return;
  const Affine map =
      info.placement.to_world().after(to_raster(*world.georeference).inverse().value());
  const auto& x = map.rows[kX];
  const auto& y = map.rows[kY];
  if (x[kY] == 0 && y[kX] == 0 && x[kX] > 0 && y[kY] < 0) {
    directory.add_doubles(kPixelScale, {x[kX], -y[kY], 0});
    directory.add_doubles(kTiePoints, {0, 0, 0, x[kShift], y[kShift], 0});
  } else {
    directory.add_doubles(kTransformation, {x[kX], x[kY], 0, x[kShift], y[kX], y[kY], 0, y[kShift],
                                            0, 0, 0, 0, 0, 0, 0, 1});
  }
  const auto& [keys, numbers, words] = *world.georeference;
  if (!keys.empty()) directory.add_shorts(kKeyDirectory, {keys.begin(), keys.end()});
  if (!numbers.empty()) directory.add_doubles(kKeyNumbers, numbers);
  if (!words.empty()) directory.add_text(kKeyWords, words);
}

}  // namespace tilewise::tiff
