#include "io/zarr/metadata.hpp"

#include "core/fail.hpp"
#include "io/record.hpp"
#include "io/samples.hpp"
#include "io/upright.hpp"

namespace tilewise::zarr {
namespace {

constexpr const char* kVersion = "0.4";

template <class T>
Json per_axis(const ArrayInfo& info, const T& channel, const std::array<T, 3>& spatial) {
  Json values = Json::array();
  if (info.channel_axis) values.push_back(channel);
  for (int a = info.first_axis(); a <= kX; ++a) values.push_back(spatial[a]);
  return values;
}

Json describe_axes(const ArrayInfo& info) {
  std::array<Json, 3> spatial;
  for (const int a : kAxes) {
    spatial[a] = {{"name", std::string(1, kAxisNames[a])}, {"type", "space"}};
    if (info.spacing[a] > 0) spatial[a]["unit"] = "micrometer";
  }
  return per_axis(info, Json{{"name", "c"}, {"type", "channel"}}, spatial);
}

// The centre of a coarser pixel lies amid the pixels that it covers.
Json describe_level(const ArrayInfo& info, const Upright& base, int level) {
  const double factor = std::ldexp(1.0, level);
  const Affine map =
      Affine::scaling(base.steps, base.origin).after(Affine::covering({1, factor, factor}));
  const Triple scale = {map.rows[kZ][kZ], map.rows[kY][kY], map.rows[kX][kX]};
  return {{"path", std::to_string(level)},
          {"coordinateTransformations",
           {{{"type", "scale"}, {"scale", per_axis(info, 1.0, scale)}},
            {{"type", "translation"},
             {"translation", per_axis(info, 0.0, map.column(Affine::kShift))}}}}};
}

Json describe_channels(const ArrayInfo& info, std::span<const std::pair<double, double>> ranges) {
  constexpr std::array kColours = {"FF0000", "00FF00", "0000FF", "FF00FF", "00FFFF", "FFFF00"};
  Json channels = Json::array();
  for (int c = 0; c < info.channels; ++c) {
    auto [low, high] = info.dtype == DType::u8 ? std::pair(0.0, 255.0) : ranges[c];
    if (low >= high) std::tie(low, high) = std::pair(std::min(low, 0.0), std::max(high, 0.0) + 1);
    const bool floats = info.dtype == DType::f32;
    Json& channel = channels.emplace_back(
        Json{{"active", c < info.colours()},
             {"color", info.colours() == 1 ? "FFFFFF" : kColours[c % kColours.size()]},
             {"window",
              {{"start", low},
               {"end", high},
               {"min", floats ? low : lowest_of(info.dtype)},
               {"max", floats ? high : highest_of(info.dtype)}}}});
    if (!info.channel_names.empty()) channel["label"] = info.channel_names[c];
  }
  return channels;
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
          {"shape", per_axis<Index>(info, info.channels, extent)},
          {"chunks", per_axis<Index>(info, 1, chunk)},
          {"dtype", StoredType::of(info.dtype).numpy_name()},
          {"fill_value", json_number(fill_of(info))},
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
                           {"type", info.labels || info.no_data ? "nearest" : "mean"},
                           {"axes", describe_axes(info)},
                           {"datasets", datasets}};
  Json attributes = {{"multiscales", Json::array({multiscale})},
                     {"tilewise", parse_json(record_of(info, !upright.exact))}};
  if (info.labels && info.channels == 1 && info.dtype != DType::f32) {
    attributes["image-label"] = {{"version", kVersion}};
  } else {
    attributes["omero"] = {{"channels", describe_channels(info, ranges)},
                           {"rdefs", {{"model", "color"}}}};
  }
  return attributes;
}

}  // namespace tilewise::zarr
