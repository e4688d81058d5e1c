#include "io/zarr/metadata.hpp"

#include "core/fail.hpp"
#include "core/units.hpp"
#include "io/colour_text.hpp"
#include "io/record.hpp"
#include "io/samples.hpp"
#include "io/upright.hpp"

namespace tilewise::zarr {
namespace {

constexpr const char* kVersion = "0.4";

template <class T>
Json per_axis(const ArrayInfo& info, const T& time, const T& channel,
              const std::array<T, 3>& spatial) {
  Json values = Json::array();
  if (info.time.count > 1) values.push_back(time);
  if (info.channel_axis) values.push_back(channel);
  for (int a = info.first_axis(); a <= kX; ++a) values.push_back(spatial[a]);
  return values;
}

Json describe_axes(const ArrayInfo& info, const Upright& upright) {
  std::array<Json, 3> spatial;
  for (const int a : kAxes) {
    spatial[a] = {{"name", std::string(1, kAxisNames[a])}, {"type", "space"}};
    if (const Unit* unit = length_unit(upright.micrometres[a])) spatial[a]["unit"] = unit->name;
  }
  Json time = {{"name", "t"}, {"type", "time"}};
  if (const Unit* unit = time_unit(info.time.seconds)) time["unit"] = unit->name;
  return per_axis(info, time, Json{{"name", "c"}, {"type", "channel"}}, spatial);
}

// The centre of a coarser pixel lies amid the pixels that it covers.
Json describe_level(const ArrayInfo& info, const Upright& base, int level) {
  const double factor = std::ldexp(1.0, level);
  const Affine map =
      Affine::scaling(base.steps, base.origin).after(Affine::covering({1, factor, factor}));
  const Triple scale = {map.rows[kZ][kZ], map.rows[kY][kY], map.rows[kX][kX]};
  return {{"path", std::to_string(level)},
          {"coordinateTransformations",
           {{{"type", "scale"},
             {"scale", per_axis(info, info.time.step > 0 ? info.time.step : 1.0, 1.0, scale)}},
            {{"type", "translation"},
             {"translation", per_axis(info, info.time.start, 0.0, map.column(Affine::kShift))}}}}};
}

Json describe_channels(const ArrayInfo& info, std::span<const std::pair<double, double>> ranges) {
  constexpr std::array kColours = {"FF0000", "00FF00", "0000FF", "FF00FF", "00FFFF", "FFFF00"};
  Json channels = Json::array();
  for (int c = 0; c < info.channels; ++c) {
    auto [low, high] = info.dtype == DType::u8 ? std::pair(0.0, 255.0) : ranges[c];
    if (low >= high) std::tie(low, high) = std::pair(std::min(low, 0.0), std::max(high, 0.0) + 1);
    const bool floats = is_float(info.dtype);
    const Band& band = info.band(c);
    Json& channel =
        channels.emplace_back(Json{{"active", c < info.colours()},
                                   {"color", band.colour           ? hex_of(*band.colour)
                                             : info.colours() == 1 ? "FFFFFF"
                                                                   : kColours[c % kColours.size()]},
                                   {"window",
                                    {{"start", low},
                                     {"end", high},
                                     {"min", floats ? low : lowest_of(info.dtype)},
                                     {"max", floats ? high : highest_of(info.dtype)}}}});
    if (!band.name.empty()) channel["label"] = band.name;
  }
  return channels;
}

// Readers want an integer's own digits, which a float does not have past 2^53.
Json describe_fill(const ArrayInfo& info) {
  const double fill = fill_of(info);
  if (is_float(info.dtype)) return json_number(fill);
  return fill < 0 ? Json(saturate<int64_t>(fill)) : Json(saturate<uint64_t>(fill));
}

// Java's readers know zstd only within Blosc.
Json describe_compressor(std::span<const Codec> codecs) {
  if (codecs.empty()) return nullptr;
  if (codecs.front() == Codec::zlib) return {{"id", "zlib"}, {"level", ChunkCoder::kZlibLevel}};
  return {{"id", "blosc"},
          {"cname", "zstd"},
          {"clevel", ChunkCoder::kBloscLevel},
          {"shuffle", 1},
          {"blocksize", 0}};
}

}  // namespace

double fill_of(const ArrayInfo& info) {
  if (info.background.size() != 1) return 0;
  return with_type(info.dtype,
                   [&]<class T>(T) -> double { return saturate<T>(info.background[0]); });
}

Json describe_array(const ArrayInfo& info, const Extent& extent, const Extent& chunk,
                    std::span<const Codec> codecs) {
  return {{"zarr_format", 2},
          {"shape", per_axis<Index>(info, info.time.count, info.channels, extent)},
          {"chunks", per_axis<Index>(info, 1, 1, chunk)},
          {"dtype", StoredType::of(info.dtype).numpy_name()},
          {"fill_value", describe_fill(info)},
          {"order", "C"},
          {"dimension_separator", "/"},
          {"filters", nullptr},
          {"compressor", describe_compressor(codecs)}};
}

Json describe_image(const ArrayInfo& info, Index levels,
                    std::span<const std::pair<double, double>> ranges) {
  const Upright upright(info);
  Json datasets = Json::array();
  for (int level = 0; level < levels; ++level)
    datasets.push_back(describe_level(info, upright, level));
  const Json multiscale = {{"version", kVersion},
                           {"name", "image"},
                           {"type", info.labels ? "nearest" : "mean"},
                           {"axes", describe_axes(info, upright)},
                           {"datasets", datasets}};
  Json attributes = {{"multiscales", Json::array({multiscale})},
                     {"tilewise", parse_json(record_of(info, !upright.exact))}};
  if (info.labels && info.channels == 1 && !is_float(info.dtype)) {
    attributes["image-label"] = {{"version", kVersion}};
  } else {
    attributes["omero"] = {{"channels", describe_channels(info, ranges)},
                           {"rdefs", {{"model", "color"}}}};
  }
  return attributes;
}

}  // namespace tilewise::zarr
