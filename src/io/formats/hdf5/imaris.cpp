// Imaris 5.5. Each level, time point and channel is a dataset, padded to whole chunks. All of its
// attributes are text.

#include <chrono>
#include <sstream>

#include "base/parse.hpp"
#include "base/units.hpp"
#include "io/decode_errors.hpp"
#include "io/formats/hdf5/attributes.hpp"
#include "io/formats/hdf5/dialects.hpp"
#include "io/geo/decimals.hpp"
#include "io/limits.hpp"
#include "io/metadata/axis_metadata.hpp"
#include "platform/sandbox.hpp"

namespace tilewise::hdf5 {
namespace {

// The datasets of the channels as one array, whose shape leaves their padding out.
class ChannelStores final : public ChunkStore {
 public:
  ChannelStores(std::vector<std::shared_ptr<const ChunkStore>> stores, const Extent& extent)
      : stores_(std::move(stores)) {
    const ChunkStore& first = *stores_.front();
    for (const auto& store : stores_) {
      if (store->shape.size() != extent.size() ||
          !std::ranges::equal(store->shape, extent, std::greater_equal{}))
        throw InputError("an Imaris dataset is smaller than its image");
      if (store->chunk != first.chunk || store->type != first.type) {
        throw Unreadable(
            store->name,
            "Imaris channels that are stored in different ways are not supported together")
            .with_hint("name one dataset");
      }
    }
    name = first.name;
    type = first.type;
    fill = first.fill;
    codecs = first.codecs;
    shape = {std::ssize(stores_), extent[kZ], extent[kY], extent[kX]};
    chunk = {1, first.chunk[kZ], first.chunk[kY], first.chunk[kX]};
    lay_out();
  }

  const std::byte* load(std::span<const Index> position, Scratch& scratch) const override {
    return stores_[position.front()]->load(position.subspan(1), scratch);
  }

  Index held_bytes() const override {
    Index held = kLibraryBytes;
    for (const auto& store : stores_) held += store->held_bytes() - kLibraryBytes;
    return held;
  }

 private:
  std::vector<std::shared_ptr<const ChunkStore>> stores_;
};

// The datasets that make up an image.
struct ImarisPart {
  std::string group(Index level, Index time, Index channel) const {
    return text("/DataSet{}/ResolutionLevel {}/TimePoint {}/Channel {}", suffix, level, time,
                channel);
  }
  std::string info(std::string_view name) const { return text("/DataSetInfo{}/{}", suffix, name); }

  std::string suffix;  // The image's number, or empty for the first.
  Interval levels;
  Interval times;
  Interval channels;
};

// The attributes of a group that may be missing.
class ImarisGroup {
 public:
  ImarisGroup(const LibraryLock& h5, hid_t root, const std::string& path)
      : h5_(h5), id_(find_object(h5, root, path)) {
    if (const Sandbox* sandbox = Sandbox::current(); sandbox != nullptr && id_)
      sandbox->check(get_name(h5, h5->Fget_name, *id_), path);
  }

  std::string word(const std::string& name) const {
    return id_ ? read_text(h5_, *id_, name.c_str()) : "";
  }
  double number(const std::string& name) const {
    const std::string digits(trimmed(word(name)));
    double value = 0;
    std::from_chars(digits.data(), digits.data() + digits.size(), value);
    return std::isfinite(value) ? value : 0;
  }
  Extent extent(std::string_view prefix) const {
    Extent sides{};
    for (const int a : kAxes) {
      const double side = number(text("{}{}", prefix, "ZYX"[a]));
      sides[a] = static_cast<Index>(std::clamp<double>(side, 0, kMaxDimension));
    }
    return sides;
  }

 private:
  const LibraryLock& h5_;
  std::optional<Id> id_;
};

std::string series_suffix(Index series) { return series > 0 ? std::to_string(series) : ""; }

// Groups are numbered from 0 without gaps.
Interval numbered_links(const LibraryLock& h5, hid_t root, Index most,
                        const std::function<std::string(Index)>& path_of) {
  Index count = 0;
  while (count < most && has_link(h5, root, path_of(count))) ++count;
  return {0, count};
}

ImarisPart whole_image(const LibraryLock& h5, hid_t root, Index series) {
  ImarisPart part{series_suffix(series)};
  part.levels = numbered_links(h5, root, kMaxLevels, [&](Index i) { return part.group(i, 0, 0); });
  part.times =
      numbered_links(h5, root, kMaxDirectories, [&](Index i) { return part.group(0, i, 0); });
  part.channels =
      numbered_links(h5, root, kMaxChannels, [&](Index i) { return part.group(0, 0, i); });
  return part;
}

std::optional<ImarisPart> named_part(std::string_view path) {
  if (path.starts_with('/')) path.remove_prefix(1);
  const std::vector<std::string_view> names = split(path, '/');
  constexpr std::string_view kImages = "DataSet";
  if (names.size() != 5 || !names.front().starts_with(kImages)) return std::nullopt;
  const auto one = [](std::string_view name) {
    int number = 0;
    std::from_chars(name.begin() + (name.find(' ') + 1), name.end(), number);
    return Interval{number, Index{number} + 1};
  };
  ImarisPart part{std::string(names[0].substr(kImages.size())), one(names[1]), one(names[2]),
                  one(names[3])};
  const std::string own = part.group(part.levels.begin, part.times.begin, part.channels.begin);
  return own + "/Data" == text("/{}", path) ? std::optional(part) : std::nullopt;
}

Extent level_extent(const LibraryLock& h5, hid_t root, const ImarisPart& part, Index level) {
  Extent extent = ImarisGroup(h5, root, part.group(level, 0, 0)).extent("ImageSize");
  if (std::ranges::min(extent) == 0 && level == 0)
    extent = ImarisGroup(h5, root, part.info("Image")).extent("");
  if (std::ranges::min(extent) == 0) throw InputError("Imaris' level {} has no size", level);
  return extent;
}

// The image's extents are the outer faces of its voxels, and are numbered from x.
SpatialTransform imaris_position(const ImarisGroup& image, const Extent& extent, int first_axis) {
  const std::string unit_name = image.word("Unit");
  const double unit = unit_name.empty() ? 1 : micrometres_in(unit_name);
  Triple spacing{};
  Triple origin{};
  for (int a = first_axis; a <= kX; ++a) {
    const double low = image.number(text("ExtMin{}", kX - a)) * unit;
    const double high = image.number(text("ExtMax{}", kX - a)) * unit;
    spacing[a] = checked_spacing((high - low) / static_cast<double>(extent[a]));
    if (spacing[a] > 0) origin[a] = low + spacing[a] / 2;
  }
  return SpatialTransform::on_stage(spacing, origin);
}

// The Color attribute is red, green and blue, each from 0 to 1.
Band imaris_band(const ImarisGroup& channel) {
  Band band{channel.word("Name")};
  if (band.name == "(name not specified)") band.name.clear();
  const std::vector<double> parts = geo::numbers_in(channel.word("Color"));
  if (parts.size() < Rgb().size()) return band;
  const auto level = [&](int c) { return saturate<uint8_t>(parts[c] * UINT8_MAX); };
  band.colour = {level(0), level(1), level(2)};
  return band;
}

// Parses a timestamp such as "2024-03-01 16:45:45.000". Returns NaN for other text.
double parse_timestamp(std::string stamp) {
  namespace chrono = std::chrono;
  std::ranges::replace_if(stamp, [](char c) { return c == '-' || c == ':'; }, ' ');
  std::istringstream words(stamp);
  words.imbue(std::locale::classic());
  words.exceptions(std::ios::badbit);  // Or else it would swallow std::bad_alloc.
  int16_t year = 0;
  unsigned month = 0;
  unsigned day = 0;
  Triple clock{};
  if (!(words >> year >> month >> day >> clock[0] >> clock[1] >> clock[2])) return NAN;
  const chrono::sys_days date = chrono::year(year) / chrono::month(month) / chrono::day(day);
  return static_cast<double>(date.time_since_epoch().count()) * seconds_in("d") +
         dot(clock, {seconds_in("h"), seconds_in("min"), 1});
}

TimeAxis imaris_time(const ImarisGroup& times, Index count) {
  constexpr int kStepDigits = 6;
  std::vector<double> stamps(count);
  for (Index t = 0; t < count; ++t)
    stamps[t] = parse_timestamp(times.word(text("TimePoint{}", t + 1)));
  const double step = rounded_to_digits(even_time_step(stamps), kStepDigits);
  return {.count = count, .step = step, .seconds = step > 0 ? 1.0 : 0.0};
}

// Makes the pyramid of a time point, and keeps no HDF5 object open.
struct ImarisImage {
  Source read(const LibraryLock& h5, hid_t root, Index time) const {
    Source source{{.format = "imaris"}};
    std::vector<std::filesystem::path> files = {file->name()};
    for (Index level = part.levels.begin; level < part.levels.end; ++level) {
      std::vector<std::shared_ptr<const ChunkStore>> stores;
      for (Index c = part.channels.begin; c < part.channels.end; ++c) {
        const std::string path = part.group(level, part.times.begin + time, c) + "/Data";
        std::optional<Id> found = find_dataset(h5, root, path);
        if (!found) throw InputError("Imaris' dataset {} is missing", path);
        const Dataset dataset(h5, std::move(*found), file, path);
        if (dataset.file != file) files.emplace_back(dataset.file->name());
        std::tie(stores.emplace_back(), source.storage.codec) = open_store(h5, dataset);
      }
      const Extent& extent = extents[level - part.levels.begin];
      const auto store = std::make_shared<const ChannelStores>(std::move(stores), extent);
      const Axes axes(letters(), store->shape, file->name());
      ArrayInfo info = axes.describe(store->type.dtype());
      info.sources = files;
      if (source.levels.empty()) {
        source.storage.tile.assign(store->chunk.end() - info.rank, store->chunk.end());
      } else if (info.dtype != source.levels.front().array->info().dtype) {
        throw InputError("Imaris' level {} has another type than the first", level);
      }
      source.levels.push_back({chunked_array(store, axes, 0, std::move(info), skip_damaged),
                               downsample_of(extents.front(), extent)});
    }
    return source;
  }

  std::string letters() const {
    return text("{}{}yx", part.channels.size() > 1 ? 'c' : 'b', extents[0][kZ] > 1 ? 'z' : 'b');
  }

  SharedFile file;
  ImarisPart part;
  bool skip_damaged;
  std::vector<Extent> extents;  // One for each of the part's levels.
};

void describe_imaris(const LibraryLock& h5, hid_t root, const ImarisPart& part, ArrayInfo& info) {
  const Extent whole = level_extent(h5, root, part, 0);
  info.position = imaris_position({h5, root, part.info("Image")}, whole, info.first_axis());
  if (part.levels.begin > 0) {
    const Affine back = Affine::covering(downsample_of(whole, info.extent));
    info.position = SpatialTransform(info.position.world().for_pixels(back));
  }
  for (Index c = part.channels.begin; c < part.channels.end; ++c)
    info.bands.push_back(imaris_band({h5, root, part.info(text("Channel {}", c))}));
  info.time = imaris_time({h5, root, part.info("TimeInfo")}, part.times.size());
}

}  // namespace

std::optional<Source> read_imaris(const LibraryLock& h5, hid_t root, const SharedFile& file,
                                  const std::string& path, const OpenOptions& options) {
  const Index images = numbered_links(h5, root, kMaxSeries, [](Index i) {
                         return ImarisPart{series_suffix(i)}.group(0, 0, 0);
                       }).size();
  if (images == 0) return std::nullopt;
  const std::optional<ImarisPart> part =
      path.empty() ? whole_image(h5, root, chosen_series(options, images, file->name()))
                   : named_part(path);
  if (!part || (!path.empty() && !has_link(h5, root, path))) return std::nullopt;

  ImarisImage image{file, *part, options.skip_damaged};
  for (Index level = part->levels.begin; level < part->levels.end; ++level)
    image.extents.push_back(level_extent(h5, root, *part, level));
  if (std::ranges::any_of(image.extents, [&](const Extent& extent) {
        return !std::ranges::equal(extent, image.extents.front(), std::less_equal{});
      }))
    throw InputError("an Imaris level is larger than the first");

  Source source = image.read(h5, root, 0);
  if (path.empty()) source.storage.series = images;
  ArrayPtr& base = source.levels.front().array;
  ArrayInfo info = base->info();
  describe_imaris(h5, root, *part, info);
  base = with_info(base, std::move(info));
  source.time_point = [image, type = base->info().dtype,
                       place = std::filesystem::absolute(file->name()).string()](Index time) {
    return with_corruption_context(image.file->name(), "Imaris", [&] {
      const LibraryLock lock;
      Pyramid levels = image.read(lock, open_file(lock, place, Mode::read), time).levels;
      if (levels.front().array->info().dtype != type)
        throw InputError("time point {} has another type than the first", time);
      return levels;
    });
  };
  return source;
}

}  // namespace tilewise::hdf5
