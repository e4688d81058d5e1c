// Finds the images in a tree of groups, and reads OME's account of their axes and levels.

#include <bit>

#include "array/array_info.hpp"
#include "io/decode_errors.hpp"
#include "io/formats/formats.hpp"
#include "io/formats/zarr/journal.hpp"
#include "io/formats/zarr/metadata.hpp"
#include "io/formats/zarr/multiscale.hpp"
#include "io/formats/zarr/node.hpp"
#include "io/limits.hpp"
#include "io/metadata/colours.hpp"
#include "io/metadata/record.hpp"

namespace tilewise {
namespace {

namespace fs = std::filesystem;
using zarr::Multiscale;
using zarr::Node;

// Under Zarr 3, xarray gives a float as the Base64 of its eight bytes, least significant first.
std::optional<double> double_from_base64(std::string_view digits) {
  constexpr std::string_view kAlphabet =
      "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
  constexpr size_t kLength = 12;
  constexpr size_t kDigitBits = 6;
  if (digits.size() != kLength || digits.find_first_not_of(kAlphabet) != kLength - 1)
    return std::nullopt;
  std::array<uint8_t, sizeof(double)> bytes{};
  for (size_t bit = 0; bit < 8 * bytes.size(); ++bit) {
    const size_t digit = kAlphabet.find(digits[bit / kDigitBits]);
    const size_t is_set = (digit >> (kDigitBits - 1 - bit % kDigitBits)) & 1;
    bytes[bit / 8] |= is_set << (7 - bit % 8);
  }
  return std::bit_cast<double>(bytes);
}

std::optional<double> cf_number(const Json& attribute) {
  const Json& value = elements(attribute).size() == 1 ? attribute.front() : attribute;
  if (const std::optional<double> decoded = double_from_base64(string_of(value))) return decoded;
  if (number_of(value, 0) == 0 && !value.is_number()) return std::nullopt;
  return number_of(value, 0);
}

// Under Zarr 2, xarray keeps _FillValue as the array's own. Other writers that name the dimensions
// leave that at 0, which therefore counts only beside another attribute of the conventions.
bool fill_marks_no_data(const Node& array, double fill) {
  constexpr std::array kSigns = {"scale_factor", "add_offset", "grid_mapping", "standard_name",
                                 "_CRS"};
  const auto has = [&](const char* key) { return array.attributes.contains(key); };
  return array.version == 2 && has("_ARRAY_DIMENSIONS") &&
         !member(array.array, "fill_value").is_null() &&
         (fill != 0 || std::ranges::any_of(kSigns, has));
}

// Takes the no-data value, scale, offset and unit that the CF conventions give an array, as xarray
// stores them. `fill` is the array's own fill value.
void read_cf_attributes(const Node& array, double fill, ArrayInfo& info) {
  const auto number = [&](const char* key) { return cf_number(member(array.attributes, key)); };
  info.no_data = number("_FillValue");
  if (!info.no_data) info.no_data = number("missing_value");
  if (!info.no_data && fill_marks_no_data(array, fill)) info.no_data = fill;
  if (info.no_data && info.dtype == DType::f32) info.no_data = saturate<float>(*info.no_data);

  const Band band = {.scale = number("scale_factor").value_or(1),
                     .offset = number("add_offset").value_or(0),
                     .unit = string_of(member(array.attributes, "units"))};
  if (band != Band{}) info.bands.assign(info.channels, band);
}

bool is_image(const Node& node) { return node.is_array() || Multiscale(node).json().is_object(); }

// The paths of the images below a group: a plate's fields, or else its children, as bioformats2raw
// numbers them or by name.
std::vector<std::string> find_images(const Node& group) {
  std::vector<std::string> paths;
  const auto add = [&](std::string path) {
    if (std::ssize(paths) == kMaxSeries) throw InputError("it has over {} images", kMaxSeries);
    paths.push_back(std::move(path));
  };
  for (const Json& well : elements(member(member(group.ome(), "plate"), "wells"))) {
    const std::string path = string_of(member(well, "path"));
    const Node node = group.child(path);
    for (const Json& field : elements(member(member(node.ome(), "well"), "images")))
      add(path + "/" + string_of(member(field, "path")));
  }
  if (!paths.empty()) return paths;
  for (const fs::directory_entry& entry : fs::directory_iterator(group.folder)) {
    const std::optional<Node> node = Node::read(entry.path());
    // 1-D arrays are the coordinates that xarray keeps beside an image.
    if (node && is_image(*node) && elements(member(node->array, "shape")).size() != 1)
      add(entry.path().filename().string());
  }
  std::ranges::sort(paths, {}, [](const std::string& name) {
    return std::pair(name.find_first_not_of("0123456789") == std::string::npos ? name.size() : 0,
                     name);
  });
  return paths;
}

// Converters give every image all five axes, and a label image has those of its parent.
std::string without_singleton_axes(std::string letters, const Node& image,
                                   std::span<const Index> shape) {
  const Json& record = member(image.attributes, "tilewise");
  if (record.is_object() && !member(image.ome(), "image-label").contains("source")) return letters;
  for (size_t i = 0; i < letters.size(); ++i) {
    const bool is_depth = letters[i] == 'z' && member(record, "volume") != true;
    if (shape[i] == 1 && (is_depth || letters[i] == 'c')) letters[i] = 'b';
  }
  return letters;
}

// Writers that know no step give 1, with no unit.
void read_time_axis(const Multiscale& multiscale, std::string_view letters, TimeAxis& time) {
  const TimeAxis stated = multiscale.time_axis(letters, true);
  time.seconds = stated.seconds;
  time.start = stated.start;
  if (stated.seconds > 0 || stated.step != 1) time.step = stated.step;
}

// We give every channel a colour for viewers, so in our own files only the record has the real
// colours.
void read_channels(const Node& image, ArrayInfo& info) {
  const auto channels = elements(member(member(image.ome(), "omero"), "channels"));
  for (int c = 0; c < info.channels && std::ssize(channels) == info.channels; ++c) {
    info.edit_band(c).name = string_of(member(channels[c], "label"));
    if (!image.attributes.contains("tilewise"))
      info.edit_band(c).colour = colour_from_hex(string_of(member(channels[c], "color")));
  }
}

// `letters` are the axes that the file states, whatever the options say.
void describe(const Node& image, const std::string& letters, ArrayInfo& info) {
  const Multiscale multiscale(image);
  info.position = SpatialTransform(multiscale.world(letters));
  read_time_axis(multiscale, letters, info.time);
  read_channels(image, info);
  info.labels = image.ome().contains("image-label");
  if (image.attributes.contains("tilewise")) {
    apply_record(to_text(image.attributes["tilewise"]), info);
  } else {
    zarr::read_image_label(member(image.ome(), "image-label"), info);
  }
}

// Many writers give every level the same origin, or scales that contradict its shape. The levels
// are then taken to cover the same area.
Level place_level(const Extent& extent, const Affine& onto_base, const Extent& base_extent) {
  Level level{nullptr, downsample_of(base_extent, extent)};
  for (const int a : kAxes) {
    const double stated = onto_base.rows[a][a];
    const double implied = static_cast<double>(base_extent[a]) / stated;
    if (stated < 1 || std::abs(implied - static_cast<double>(extent[a])) > 1) continue;
    level.downsample[a] = stated;
    const double shift = onto_base.rows[a][Affine::kShift];
    const double offset = (stated - 1) / 2 - shift;
    if (shift != 0 && std::abs(offset) > 1e-6 && std::abs(offset) < stated)
      level.offset[a] = offset;
  }
  return level;
}

// Returns the map from a level's pixels to those of the base. Division keeps an integer ratio of
// scales exact.
Affine relative_map(const Affine& own, const Affine& base) {
  if (std::ranges::any_of(kAxes,
                          [&](int a) { return std::abs(base.rows[a][a]) < base.column_norm(a); }))
    return base.inverse().value_or(Affine{}).compose(own);
  Affine map;
  for (const int a : kAxes) {
    map.rows[a][a] = own.rows[a][a] / base.rows[a][a];
    map.rows[a][Affine::kShift] =
        (own.rows[a][Affine::kShift] - base.rows[a][Affine::kShift]) / base.rows[a][a];
  }
  return map;
}

Source open_image(const Node& image, const OpenOptions& options) {
  const Multiscale multiscale(image);
  const auto datasets = multiscale.datasets();
  const auto array_at = [&](size_t i) {
    return image.is_array() ? image : image.child(string_of(member(datasets[i], "path")));
  };
  if (!image.is_array() && (datasets.empty() || std::ssize(datasets) > kMaxLevels))
    throw InputError("it has {} levels, and may have 1 to {}", datasets.size(), kMaxLevels);

  const Node first = array_at(0);
  const auto [store, codec] = zarr::open_store(first);
  const std::string stated =
      without_singleton_axes(zarr::stated_letters(image, first, store->shape), image, store->shape);
  const Axes axes(options.axes.empty() ? stated : options.axes, store->shape, store->name);

  ArrayInfo info = axes.describe(store->type.dtype());
  if (image.is_array()) read_cf_attributes(first, store->fill, info);
  const std::string& own_letters = stated.empty() ? axes.letters() : stated;
  describe(image, own_letters, info);
  info.position = SpatialTransform(info.position.world().for_pixels(axes.onto(own_letters)));
  info.sources = {first.folder};

  Source source{{image.is_array() ? "zarr" : "ome-zarr", codec}, {}, true};
  std::vector<std::pair<std::shared_ptr<const ChunkStore>, Level>> levels = {{store, {}}};
  for (int a = info.first_axis(); a <= kX; ++a)
    source.storage.tile.push_back(axes.of(kAxisNames[a], store->chunk, 1));
  for (size_t i = 1; i < datasets.size() && !image.is_array(); ++i) {
    const Node node = array_at(i);
    const auto coarser = zarr::open_store(node).first;
    if (!Axes::are_valid(axes.letters(), coarser->shape)) continue;
    const Axes own(axes.letters(), coarser->shape, coarser->name);
    const ArrayInfo size = own.describe(coarser->type.dtype());
    if (size.channels != info.channels || size.dtype != info.dtype ||
        own.time_points() != axes.time_points() || !info.box().contains(size.box())) {
      continue;
    }
    const Affine onto_base = relative_map(multiscale.level_map(i, axes.letters()),
                                          multiscale.level_map(0, axes.letters()));
    levels.emplace_back(coarser, place_level(size.extent, onto_base, info.extent));
    info.sources.push_back(node.folder);
  }
  source.time_point = [levels, info, letters = axes.letters(),
                       skip = options.skip_damaged](Index time) {
    Pyramid pyramid;
    for (auto [chunks, level] : levels) {
      const Axes own(letters, chunks->shape, chunks->name);
      ArrayInfo described = info;
      described.extent = own.describe(info.dtype).extent;
      level.array = chunked_array(chunks, own, time, std::move(described), skip);
      pyramid.push_back(std::move(level));
    }
    return pyramid;
  };
  source.levels = source.time_point(0);
  return source;
}

}  // namespace

Source open_zarr(const fs::path& folder, const OpenOptions& options) {
  const std::string name = folder.string();
  return with_corruption_context(name, "Zarr", [&] {
    const Node root = Node::read(folder).value();
    if (zarr::Journal::marks_as_unfinished(root.attributes)) {
      throw Unreadable(name, "this output is unfinished")
          .with_hint("run its command again with {}", option("resume"));
    }
    if (is_image(root)) return open_image(root, options);
    const std::vector<std::string> paths = find_images(root);
    if (paths.empty())
      throw Unreadable(name, "this Zarr group holds no image")
          .with_hint("name an array's folder in it");
    Source source =
        open_image(root.child(paths[chosen_series(options, std::ssize(paths), name)]), options);
    source.storage.series = std::ssize(paths);
    return source;
  });
}

}  // namespace tilewise
