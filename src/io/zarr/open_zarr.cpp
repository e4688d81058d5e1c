// Finds the images in a tree of groups, and reads OME's account of their axes and levels.

#include "core/units.hpp"
#include "io/axis_names.hpp"
#include "io/colour_text.hpp"
#include "io/damage.hpp"
#include "io/limits.hpp"
#include "io/record.hpp"
#include "io/zarr/journal.hpp"
#include "io/zarr/node.hpp"
#include "io/zarr/zarr.hpp"

namespace tilewise {
namespace {

namespace fs = std::filesystem;
using zarr::Node;

const Json& multiscale_of(const Node& node) {
  const auto all = elements(member(node.ome(), "multiscales"));
  return all.empty() ? member(node.ome(), "multiscales") : all.front();
}

bool is_image(const Node& node) { return node.is_array() || multiscale_of(node).is_object(); }

// The paths of the images below a group: a plate's fields, or else its children, as bioformats2raw
// numbers them or by name.
std::vector<std::string> find_images(const Node& group) {
  std::vector<std::string> paths;
  const auto add = [&](std::string path) {
    if (std::ssize(paths) == kMostSeries) fail(Fault::input, "it has over {} images", kMostSeries);
    paths.push_back(std::move(path));
  };
  for (const Json& well : elements(member(member(group.ome(), "plate"), "wells"))) {
    const std::string path = word_of(member(well, "path"));
    const Node node = group.child(path);
    for (const Json& field : elements(member(member(node.ome(), "well"), "images")))
      add(path + "/" + word_of(member(field, "path")));
  }
  if (!paths.empty()) return paths;
  for (const fs::directory_entry& entry : fs::directory_iterator(group.folder)) {
    const std::optional<Node> node = Node::read(entry.path());
    // Arrays of one side are the coordinates that xarray keeps beside an image.
    if (node && is_image(*node) && elements(member(node->array, "shape")).size() != 1)
      add(entry.path().filename().string());
  }
  std::ranges::sort(paths, {}, [](const std::string& name) {
    return std::pair(name.find_first_not_of("0123456789") == std::string::npos ? name.size() : 0,
                     name);
  });
  return paths;
}

std::string letters_of(const Json& axes, std::span<const Index> shape) {
  std::vector<std::string> names;
  for (const Json& axis : elements(axes)) {
    const std::string type = word_of(member(axis, "type"));
    const bool by_type = type == "time" || type == "channel";
    names.push_back(by_type ? type : word_of(axis.is_object() ? member(axis, "name") : axis));
  }
  // Even three axes that are all of space, under other names, are a volume's.
  if (!names.empty() && word_of(member(axes.back(), "type")) == "space" &&
      letters_for(names, shape).empty())
    names.back() = "x";
  return letters_for(names, shape);
}

std::string choose_letters(const Node& image, const Node& array, std::span<const Index> shape) {
  const Json& stated = member(multiscale_of(image), "axes");
  std::string letters = letters_of(stated, shape);
  if (!image.is_array() && stated.is_null() && shape.size() == 5) letters = "tczyx";  // Before 0.3.
  if (letters.empty()) letters = letters_of(member(array.array, "dimension_names"), shape);
  if (letters.empty()) letters = letters_of(member(array.attributes, "_ARRAY_DIMENSIONS"), shape);
  // Converters give every image all five axes.
  for (size_t i = 0; i < letters.size() && !image.attributes.contains("tilewise"); ++i) {
    if (shape[i] == 1 && (letters[i] == 'z' || letters[i] == 'c')) letters[i] = 'b';
  }
  return letters;
}

// From a level's pixels to the axes' units.
Affine transformation_of(const Json& owner, std::string_view letters) {
  Affine all;
  for (const Json& step : elements(member(owner, "coordinateTransformations"))) {
    const std::string type = word_of(member(step, "type"));
    const std::vector<double> values = numbers_of(member(step, type));
    Affine map;
    for (const int a : kAxes) {
      const size_t at = letters.find(kAxisNames[a]);
      if (at >= values.size()) continue;
      if (type == "scale" && values[at] != 0) map.rows[a][a] = values[at];
      if (type == "translation") map.rows[a][Affine::kShift] = values[at];
    }
    all = map.after(all);
  }
  return all;
}

// Writers that know no step give 1, with no unit.
void read_time_axis(const Json& multiscale, size_t side, TimeAxis& time) {
  const auto axes = elements(member(multiscale, "axes"));
  if (side >= axes.size()) return;
  const std::string as_x = std::string(side, 'b') + 'x';
  const Affine map = transformation_of(multiscale, as_x)
                         .after(transformation_of(member(multiscale, "datasets").front(), as_x));
  time.seconds = seconds_in(word_of(member(axes[side], "unit")));
  time.start = map.rows[kX][Affine::kShift];
  if (time.seconds > 0 || map.rows[kX][kX] != 1) time.step = map.rows[kX][kX];
}

// Our record tells the colours that an image has from those that it was given for viewers.
void read_channels(const Node& image, ArrayInfo& info) {
  const auto channels = elements(member(member(image.ome(), "omero"), "channels"));
  for (int c = 0; c < info.channels && std::ssize(channels) == info.channels; ++c) {
    info.edit_band(c).name = word_of(member(channels[c], "label"));
    if (!image.attributes.contains("tilewise"))
      info.edit_band(c).colour = colour_from_hex(word_of(member(channels[c], "color")));
  }
}

// `letters` are the file's own.
void describe(const Node& image, const std::string& letters, const Affine& base, ArrayInfo& info) {
  const Json& multiscale = multiscale_of(image);
  const auto axes = elements(member(multiscale, "axes"));
  World world{.from_pixels = transformation_of(multiscale, letters).after(base)};
  for (const int a : kAxes) {
    const size_t at = letters.find(kAxisNames[a]);
    if (at < axes.size()) world.micrometres[a] = micrometres_in(word_of(member(axes[at], "unit")));
  }
  info.placement = Placement(std::move(world));
  read_time_axis(multiscale, letters.find('t'), info.time);
  read_channels(image, info);
  info.labels = image.ome().contains("image-label");
  if (image.attributes.contains("tilewise"))
    apply_record(to_text(image.attributes["tilewise"]), info);
}

// Many writers give every level the same origin, or scales that the sides belie. The levels then
// cover the same area.
Level place_level(const Extent& extent, const Affine& own, const Extent& base_extent,
                  const Affine& base) {
  Level level{nullptr, downsample_of(base_extent, extent)};
  for (const int a : kAxes) {
    const double stated = own.rows[a][a] / base.rows[a][a];
    const double implied = static_cast<double>(base_extent[a]) / stated;
    if (stated < 1 || std::abs(implied - static_cast<double>(extent[a])) > 1) continue;
    level.downsample[a] = stated;
    const double shift =
        (own.rows[a][Affine::kShift] - base.rows[a][Affine::kShift]) / base.rows[a][a];
    const double lead = (stated - 1) / 2 - shift;
    if (shift != 0 && std::abs(lead) > 1e-6 && std::abs(lead) < stated) level.lead[a] = lead;
  }
  return level;
}

Source open_image(const Node& image, const OpenOptions& options) {
  const auto datasets = elements(member(multiscale_of(image), "datasets"));
  const auto array_at = [&](size_t i) {
    return image.is_array() ? image : image.child(word_of(member(datasets[i], "path")));
  };
  if (!image.is_array() && (datasets.empty() || std::ssize(datasets) > kMostLevels))
    fail(Fault::input, "it has {} levels, and may have 1 to {}", datasets.size(), kMostLevels);

  const Node first = array_at(0);
  const auto [store, codec] = zarr::open_store(first);
  const std::string stated = choose_letters(image, first, store->shape);
  const Axes axes(options.axes.empty() ? stated : options.axes, store->shape, store->name);

  ArrayInfo info = axes.describe(*store->type.dtype());
  const auto map_of = [&](size_t i, const std::string& letters) {
    return image.is_array() ? Affine{} : transformation_of(datasets[i], letters);
  };
  const std::string& own_letters = stated.empty() ? axes.letters() : stated;
  describe(image, own_letters, map_of(0, own_letters), info);
  info.placement = Placement(info.placement.world().for_pixels(axes.onto(own_letters)));
  info.sources = {first.folder};

  Source source{{image.is_array() ? "zarr" : "ome-zarr", codec}, {}, true};
  std::vector<std::pair<std::shared_ptr<const ChunkStore>, Level>> levels = {{store, {}}};
  for (int a = info.first_axis(); a <= kX; ++a)
    source.storage.tile.push_back(axes.of(kAxisNames[a], store->chunk, 1));
  for (size_t i = 1; i < datasets.size() && !image.is_array(); ++i) {
    const Node node = array_at(i);
    const auto coarser = zarr::open_store(node).first;
    if (!Axes::suit(axes.letters(), coarser->shape)) continue;
    const Axes own(axes.letters(), coarser->shape, coarser->name);
    const ArrayInfo size = own.describe(*coarser->type.dtype());
    if (size.channels != info.channels || size.dtype != info.dtype ||
        own.time_points() != axes.time_points() || !info.box().contains(size.box())) {
      continue;
    }
    levels.emplace_back(coarser, place_level(size.extent, map_of(i, axes.letters()), info.extent,
                                             map_of(0, axes.letters())));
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
  return naming_damage(name, "Zarr", [&] {
    const Node root = Node::read(folder).value();
    if (zarr::Journal::marks_as_unfinished(root.attributes)) {
      throw Unreadable(
          text("{}: this output is unfinished; run its command again with --resume", name));
    }
    if (is_image(root)) return open_image(root, options);
    const std::vector<std::string> paths = find_images(root);
    if (paths.empty())
      throw Unreadable(
          text("{}: this Zarr group holds no image; name an array's folder in it", name));
    Source source =
        open_image(root.child(paths[chosen_series(options, std::ssize(paths), name)]), options);
    source.storage.series = std::ssize(paths);
    return source;
  });
}

}  // namespace tilewise
