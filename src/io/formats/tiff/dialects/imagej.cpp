// ImageJ's hyperstacks.

#include <boost/locale/encoding_utf.hpp>

#include "base/parse.hpp"
#include "base/units.hpp"
#include "io/formats/tiff/dialects/dialects.hpp"
#include "io/limits.hpp"

namespace tilewise::tiff {
namespace {

constexpr int kImageJByteCounts = 50838;
constexpr int kImageJMetadata = 50839;
constexpr uint32_t kImageJLabels = 0x6C61626C;  // "labl"
constexpr uint32_t kImageJLuts = 0x6C757473;    // "luts"
constexpr Index kLutEntries = 256;

void read_spatial_calibration(const Page& page, std::string_view description, ArrayInfo& info) {
  const double unit = micrometres_in(value_after(description, "\nunit="));
  if (unit == 0) return;
  const Handle tiff = page.open();
  const Triple steps = {std::abs(number_after(description, "\nspacing=", 1)),
                        1.0 / tiff.field<float>(TIFFTAG_YRESOLUTION, 1),
                        1.0 / tiff.field<float>(TIFFTAG_XRESOLUTION, 1)};
  Triple spacing{};
  Triple origin{};
  for (int a = info.first_axis(); a <= kX; ++a) {
    const double own = micrometres_in(value_after(description, text("\n{}unit=", kAxisNames[a])));
    spacing[a] = checked_spacing(steps[a] * (own > 0 ? own : unit));
    origin[a] = 0 - number_after(description, text("\n{}origin=", kAxisNames[a]), 0) * spacing[a];
  }
  info.position = SpatialTransform::on_stage(spacing, origin);
}

void read_value_calibration(std::string_view description, bool raw, Series& series) {
  constexpr std::string_view kStraightLine = "0";
  const std::string_view function = value_after(description, "\ncf=");
  if (function != kStraightLine) {
    if (function.empty() || raw) return;
    refuse_format(
        series.levels.front().first_page().file->name(),
        "ImageJ's calibration of values by a curve",
        message("convert it to 32-bit in ImageJ, or pass {} for the stored values", option("raw")));
  }
  const double offset = number_after(description, "\nc0=", 0);
  const double scale = number_after(description, "\nc1=", 1);
  // ImageJ has no int16, and stores it as uint16 with a straight line for calibration.
  if (!raw && series.info.dtype == DType::u16 && offset == kLowest<int16_t> && scale == 1) {
    series.info.dtype = DType::i16;
    for (Stack& level : series.levels) level.shifted = true;
    return;
  }
  const std::string_view unit = value_after(description, "\nvunit=");
  for (int c = 0; c < series.info.channels; ++c) {
    Band& band = series.info.edit_band(c);
    band.scale = scale;
    band.offset = offset;
    if (unit != "Gray Value") band.unit = unit;
  }
}

// The metadata begins with each kind of item and its count, and a second tag has the items' sizes.
std::vector<Block> metadata_items(const Tags& tags, uint32_t wanted) {
  constexpr Index kKindBytes = 8;
  constexpr Index kLongestItem = kKiB;
  constexpr Index kMostItems = 4096;
  const Block sizes = tags.block(kImageJByteCounts, 4 * tags.count(kImageJByteCounts));
  const Index header_bytes = sizes.get<uint32_t>(0);
  const Block header = tags.block(kImageJMetadata, std::min(header_bytes, kLongestItem));
  std::vector<Block> items;
  Index offset = tags.offset(kImageJMetadata) + header_bytes;
  Index size_at = 4;
  for (Index at = 4; at + kKindBytes <= std::ssize(header.bytes); at += kKindBytes) {
    const Index end =
        std::min(size_at + Index{4} * header.get<uint32_t>(at + 4), std::ssize(sizes.bytes));
    for (; size_at < end; size_at += 4) {
      const Index size = sizes.get<uint32_t>(size_at);
      if (header.get<uint32_t>(at) == wanted && std::ssize(items) < kMostItems) {
        items.push_back(
            Block::read(tags.file(), offset, std::min(size, kLongestItem), tags.is_big_endian()));
      }
      offset += size;
    }
  }
  return items;
}

// A label is UTF-16, and may have a whole DICOM header after its first line.
std::string first_line_of(const Block& label) {
  std::u16string line;
  for (Index at = 0; at < std::ssize(label.bytes) && label.get<char16_t>(at) != '\n'; at += 2)
    line += label.get<char16_t>(at);
  return boost::locale::conv::utf_to_utf<char>(line);
}

// Each plane has a label. The labels name the channels only if they are the same for every z and t.
std::vector<std::string> channel_labels(const Tags& tags, size_t channels) {
  std::vector<std::string> names;
  size_t plane = 0;
  for (const Block& label : metadata_items(tags, kImageJLabels)) {
    const std::string line = first_line_of(label);
    if (plane < channels) names.push_back(line);
    if (names[plane++ % channels] != line) return {};
  }
  return names;
}

// Only a lookup table that is a linear ramp from black stands for one colour.
std::optional<Rgb> colour_of_lut(const Block& lut) {
  constexpr Index kRounding = 2;
  if (std::ssize(lut.bytes) != 3 * kLutEntries) return std::nullopt;
  Rgb colour{};
  for (Index k = 0; k < 3; ++k) {
    colour[k] = lut.get<uint8_t>((k + 1) * kLutEntries - 1);
    for (Index i = 0; i < kLutEntries; ++i) {
      const Index expected = colour[k] * i / (kLutEntries - 1);
      if (std::abs(lut.get<uint8_t>(k * kLutEntries + i) - expected) > kRounding)
        return std::nullopt;
    }
  }
  return colour;
}

// An image of one channel has its table in TIFF's own tag, with 16 bits an entry.
Block colour_map_of(const Tags& tags) {
  Block lut;
  if (tags.count(TIFFTAG_COLORMAP) != 3 * kLutEntries) return lut;
  const Block map = tags.block(TIFFTAG_COLORMAP, 2 * 3 * kLutEntries);
  for (Index i = 0; i < 3 * kLutEntries; ++i)
    lut.bytes += static_cast<char>(map.get<uint16_t>(2 * i) >> 8);
  return lut;
}

void read_names_and_colours(const Tags& tags, bool channels_are_fastest, Series& series) {
  ArrayInfo& info = series.info;
  if (series.levels.front().channels_in_page() > 1) return;
  if (info.channels > 1 && channels_are_fastest)
    info.name_channels(channel_labels(tags, info.channels));
  std::vector<Block> luts = metadata_items(tags, kImageJLuts);
  if (luts.empty()) luts = {colour_map_of(tags)};
  for (int c = 0; c < info.channels && std::ssize(luts) == info.channels; ++c) {
    if (const std::optional<Rgb> colour = colour_of_lut(luts[c])) info.edit_band(c).colour = colour;
  }
}

Index plane_count(std::string_view description, std::string_view key) {
  const double number = number_after(description, key, 1);
  if (number < 1 || number > kMaxDirectories)
    throw InputError("it states {} planes, and the limit is {}", number, kMaxDirectories);
  return static_cast<Index>(number);
}

// Returns the hyperstack's dimensions and axes. The description lists the fastest axis first.
PageGrid hyperstack_of(std::string_view description, Index images) {
  std::string order = lower_case(value_after(description, "\norder="));
  if (!std::ranges::is_permutation(order, std::string_view("czt"))) order = "czt";
  PageGrid grid{{}, {order.rbegin(), order.rend()}};
  for (const char axis : grid.letters) {
    grid.dims.push_back(plane_count(description, axis == 't'   ? "\nframes="
                                                 : axis == 'z' ? "\nslices="
                                                               : "\nchannels="));
  }
  if (grid.dims[0] * grid.dims[1] * grid.dims[2] != images) return {{1, images, 1}, "tzc"};
  return grid;
}

}  // namespace

Series read_imagej(Directories& directories, const Tags& first, const OpenOptions& options) {
  const std::string description = first.text(TIFFTAG_IMAGEDESCRIPTION);
  const Index images = plane_count(description, "\nimages=");
  // Past 4 GiB, only the first plane has a directory.
  const bool listed = !directories.is_broken() && directories.size() >= images;
  const PagePtr page = directories.page(0);
  PageGrid grid = hyperstack_of(description, images);
  grid.page = [=](Directories& from, Index i) {
    return listed || images == 1 ? from.page(i) : contiguous_page(*page, i);
  };

  // Other programs append pages, and keep the description.
  const bool outgrown = listed && images == 1 && directories.size() > 1;
  Series series = outgrown ? read_plain(directories, as_stored(options))
                           : grid.series("imagej", directories, as_stored(options));
  read_spatial_calibration(*page, description, series.info);
  if (const double step = number_after(description, "\nfinterval=", 0); step > 0) {
    const std::string_view unit = value_after(description, "\ntunit=");
    series.info.time.step = step;
    series.info.time.seconds = unit.empty() ? 1 : seconds_in(unit);
  }
  read_value_calibration(description, options.raw, series);
  read_names_and_colours(first, grid.letters.ends_with('c'), series);
  return series;
}

}  // namespace tilewise::tiff
