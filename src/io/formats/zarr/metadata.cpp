// The JSON that describes a Zarr that we write: its arrays in Zarr 2 or 3, and OME's multiscales.

#include "io/formats/zarr/metadata.hpp"

#include <ranges>

#include "base/units.hpp"
#include "io/metadata/axis_metadata.hpp"
#include "io/metadata/colours.hpp"
#include "io/metadata/record.hpp"
#include "io/read/sample_convert.hpp"

namespace tilewise::zarr {
namespace {

constexpr const char* kVersion = "0.4";

Json describe_axes(const ArrayInfo& info, const ArrayLayout& layout, const AxisAligned& aligned) {
  std::array<Json, 3> spatial;
  for (const int a : kAxes) {
    spatial[a] = {{"name", std::string(1, kAxisNames[a])}, {"type", "space"}};
    if (const Unit* unit = length_unit(aligned.micrometres[a])) spatial[a]["unit"] = unit->name;
  }
  Json time = {{"name", "t"}, {"type", "time"}};
  if (const Unit* unit = time_unit(info.time.seconds)) time["unit"] = unit->name;
  return layout.per_axis(time, Json{{"name", "c"}, {"type", "channel"}}, spatial);
}

Json describe_channels(const ArrayInfo& info, std::span<const std::pair<double, double>> ranges) {
  constexpr std::array kColours = {"FF0000", "00FF00", "0000FF", "FF00FF", "00FFFF", "FFFF00"};
  Json channels = Json::array();
  for (int c = 0; c < info.channels; ++c) {
    auto [low, high] = info.dtype == DType::u8 ? std::pair(0.0, 255.0) : ranges[c];
    if (low >= high) std::tie(low, high) = std::pair(std::min(low, 0.0), std::max(high, 0.0) + 1);
    const bool floats = is_float(info.dtype);
    const Band& band = info.band(c);
    Json& channel = channels.emplace_back(
        Json{{"active", c < info.colour_channels()},
             {"color", band.colour                   ? hex_of(*band.colour)
                       : info.colour_channels() == 1 ? "FFFFFF"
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

// An integer fill value is written as an integer, since a double is inexact past 2^53.
Json describe_fill(const ArrayInfo& info) {
  const double fill = fill_of(info);
  if (is_float(info.dtype)) return json_number(fill);
  return fill < 0 ? Json(saturate<int64_t>(fill)) : Json(saturate<uint64_t>(fill));
}

// Java's readers know zstd only within Blosc.
Json describe_compressor(std::span<const Codec> codecs) {
  if (codecs.empty()) return nullptr;
  if (codecs.front() == Codec::zlib) return {{"id", "zlib"}, {"level", ChunkCodec::kZlibLevel}};
  return {{"id", "blosc"},
          {"cname", "zstd"},
          {"clevel", ChunkCodec::kBloscLevel},
          {"shuffle", 1},
          {"blocksize", 0}};
}

Json describe_codecs(DType dtype, std::span<const Codec> codecs) {
  Json list = Json::array();
  const auto add = [&](const char* name, const Json& configuration) {
    list.push_back({{"name", name}, {"configuration", configuration}});
  };
  add("bytes", {{"endian", "little"}});
  if (codecs.empty()) return list;
  if (codecs.front() == Codec::crc32c) {
    list.push_back({{"name", "crc32c"}});
  } else if (codecs.front() == Codec::gzip) {
    add("gzip", {{"level", ChunkCodec::kZlibLevel}});
  } else {
    add("blosc", {{"cname", "zstd"},
                  {"clevel", ChunkCodec::kBloscLevel},
                  {"shuffle", "shuffle"},
                  {"typesize", size_of(dtype)},
                  {"blocksize", 0}});
  }
  return list;
}

// The metadata of an array in Zarr 2 and in Zarr 3. The caller adds the shape.
Json describe_version_2(const ArrayInfo& info, const Json& chunk, std::span<const Codec> codecs) {
  return {{"zarr_format", 2},
          {"chunks", chunk},
          {"dtype", StoredType{info.dtype}.numpy_name()},
          {"fill_value", describe_fill(info)},
          {"order", "C"},
          {"dimension_separator", "/"},
          {"filters", nullptr},
          {"compressor", describe_compressor(codecs)}};
}

Json describe_version_3(const ArrayInfo& info, const Json& chunk, std::span<const Codec> codecs) {
  return {{"zarr_format", 3},
          {"node_type", "array"},
          {"data_type", name_of(info.dtype)},
          {"chunk_grid", {{"name", "regular"}, {"configuration", {{"chunk_shape", chunk}}}}},
          {"chunk_key_encoding", {{"name", "default"}, {"configuration", {{"separator", "/"}}}}},
          {"fill_value", describe_fill(info)},
          {"codecs", describe_codecs(info.dtype, codecs)},
          {"attributes", Json::object()}};
}

constexpr const char* kLabelValue = "label-value";

// Returns nothing for a value that is too large to be a class, such as an instance's id.
std::optional<size_t> class_of(const Json& entry) {
  const double value = number_of(member(entry, kLabelValue), -1);
  if (value < 0 || value > kMaxChannels || value != std::floor(value)) return std::nullopt;
  return static_cast<size_t>(value);
}

// The specification leaves the keys of properties open.
std::string class_name_in(const Json& properties) {
  for (const char* key : {"name", "class", "label", "label-name", "class_name"}) {
    if (std::string name = string_of(member(properties, key)); !name.empty()) return name;
  }
  return "";
}

}  // namespace

ArrayLayout ArrayLayout::of(const ArrayInfo& info, const PyramidShape& shape) {
  ArrayLayout layout = {.letters =
                            text("{}{}{}", info.time.count > 1 ? "t" : "",
                                 info.channel_axis ? "c" : "", info.rank == 3 ? "zyx" : "yx")};
  for (int level = 0; level < std::ssize(shape.levels); ++level)
    layout.datasets.push_back({level, shape.levels[level].extent});
  return layout;
}

std::string ArrayLayout::chunk_key(size_t dataset, Index time, Index channel,
                                   const Point& position) const {
  return text("{}/{}{}", dataset, version == 3 ? "c/" : "",
              join(per_axis(time, channel, position), "/"));
}

View ArrayLayout::chunk_view(void* samples, DType dtype, const Box& box) const {
  View view = View::dense(samples, dtype, 1, box);
  Index stride = size_of(dtype);
  for (const char letter : std::views::reverse(letters)) {
    for (const int a : kAxes) {
      if (letter == kAxisNames[a]) view.stride[a] = std::exchange(stride, stride * box[a].size());
    }
  }
  return view;
}

double fill_of(const ArrayInfo& info) {
  if (info.background.size() != 1) return 0;
  return with_type(info.dtype,
                   [&]<class T>(T) -> double { return saturate<T>(info.background[0]); });
}

MetadataFiles describe_group(int version, const Json& attributes) {
  if (version == 2) return {{".zgroup", {{"zarr_format", 2}}}, {".zattrs", attributes}};
  return {{"zarr.json", {{"zarr_format", 3}, {"node_type", "group"}, {"attributes", attributes}}}};
}

MetadataFiles describe_arrays(const ArrayInfo& info, const ArrayLayout& layout, const Extent& chunk,
                              std::span<const Codec> codecs) {
  const bool is_old = layout.version == 2;
  Json array = (is_old ? describe_version_2 : describe_version_3)(
      info, layout.per_axis<Index>(1, 1, chunk), codecs);
  if (!is_old && layout.names.size() == layout.letters.size())
    array["dimension_names"] = layout.names;
  MetadataFiles files;
  for (size_t i = 0; i < layout.datasets.size(); ++i) {
    array["shape"] =
        layout.per_axis<Index>(info.time.count, info.channels, layout.datasets[i].extent);
    files.emplace_back(text("{}/{}", i, is_old ? ".zarray" : "zarr.json"), array);
  }
  return files;
}

// The centre of a coarser pixel lies amid the pixels that it covers.
Json describe_level(const ArrayLayout& layout, size_t dataset, const Affine& base,
                    const TimeAxis& time) {
  const double factor = std::ldexp(1.0, layout.datasets[dataset].level);
  const Affine map = base.compose(Affine::covering({1, factor, factor}));
  const Triple scale = {map.rows[kZ][kZ], map.rows[kY][kY], map.rows[kX][kX]};
  return {
      {{"type", "scale"}, {"scale", layout.per_axis(time.step > 0 ? time.step : 1.0, 1.0, scale)}},
      {{"type", "translation"},
       {"translation", layout.per_axis(time.start, 0.0, map.column(Affine::kShift))}}};
}

Json describe_image(const ArrayInfo& info, const ArrayLayout& layout,
                    std::span<const std::pair<double, double>> ranges) {
  const AxisAligned aligned(info);
  const Affine base = Affine::scaling(aligned.scale, aligned.origin);
  Json datasets = Json::array();
  for (size_t i = 0; i < layout.datasets.size(); ++i) {
    datasets.push_back({{"path", std::to_string(i)},
                        {"coordinateTransformations", describe_level(layout, i, base, info.time)}});
  }
  const Json multiscale = {{"version", kVersion},
                           {"name", "image"},
                           {"type", info.labels ? "nearest" : "mean"},
                           {"axes", describe_axes(info, layout, aligned)},
                           {"datasets", datasets}};
  Json attributes = {{"multiscales", Json::array({multiscale})},
                     {"tilewise", parse_json(record_of(info, !aligned.exact))}};
  if (info.labels && info.channels == 1 && !is_float(info.dtype)) {
    attributes["image-label"] = describe_labels(info, {});
    attributes["image-label"]["version"] = kVersion;
  } else {
    attributes["omero"] = {{"channels", describe_channels(info, ranges)},
                           {"rdefs", {{"model", "color"}}}};
  }
  return attributes;
}

void read_image_label(const Json& image_label, ArrayInfo& info) {
  std::vector<Rgb>& colours = info.class_colours;
  for (const Json& entry : elements(member(image_label, "colors"))) {
    const std::optional<size_t> label = class_of(entry);
    const std::vector<double> rgba = numbers_of(member(entry, "rgba"));
    if (!label || rgba.size() < Rgb{}.size()) continue;
    while (colours.size() <= *label) colours.push_back(colour_of_label(info, std::ssize(colours)));
    for (size_t c = 0; c < Rgb{}.size(); ++c) colours[*label][c] = saturate<uint8_t>(rgba[c]);
  }
  for (const Json& entry : elements(member(image_label, "properties"))) {
    const std::optional<size_t> label = class_of(entry);
    std::string name = class_name_in(entry);
    if (!label || name.empty()) continue;
    info.class_names.resize(std::max(info.class_names.size(), *label + 1));
    info.class_names[*label] = std::move(name);
  }
}

Json describe_labels(const ArrayInfo& info, std::set<Index> values) {
  constexpr int kOpaque = 255;
  const Index classes = std::max(std::ssize(info.class_names), std::ssize(info.class_colours));
  for (Index label = 0; label < classes; ++label) values.insert(label);
  Json json = Json::object();
  if (values.size() > kMaxListedLabels) return json;
  for (const Index label : values) {
    const auto [red, green, blue] = colour_of_label(info, label);
    const bool is_clear = label == 0 || static_cast<double>(label) == info.no_data;
    json["colors"].push_back(
        {{kLabelValue, label}, {"rgba", {red, green, blue, is_clear ? 0 : kOpaque}}});
    if (info.class_names.empty()) continue;
    // Validators want the same values in both lists.
    Json& properties = json["properties"].emplace_back(Json{{kLabelValue, label}});
    if (label >= 0 && label < std::ssize(info.class_names) && !info.class_names[label].empty())
      properties["name"] = info.class_names[label];
  }
  return json;
}

}  // namespace tilewise::zarr
