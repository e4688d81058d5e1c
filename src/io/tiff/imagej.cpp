// Aperio's SVS, ImageJ's stacks and Akoya's QPTIFF.

#include <charconv>
#include <map>
#include <pugixml.hpp>

#include "core/units.hpp"
#include "io/allocation_watch.hpp"
#include "io/limits.hpp"
#include "io/tiff/series.hpp"

namespace tilewise::tiff {
namespace {

// The text after `key`, up to the end of its line or field.
std::string_view value_after(std::string_view description, std::string_view key) {
  const size_t at = description.find(key);
  if (at == std::string::npos) return {};
  description.remove_prefix(at + key.size());
  return description.substr(0, description.find_first_of("|\r\n"));
}

// Some locales write the decimal point as a comma.
double number_after(std::string_view description, std::string_view key, double otherwise) {
  std::string digits(value_after(description, key).substr(0, 32));
  std::ranges::replace(digits, ',', '.');
  double number = otherwise;
  std::from_chars(digits.data(), digits.data() + digits.size(), number);
  return std::isfinite(number) ? number : otherwise;
}

void whiten_if_brightfield(Series& series) {
  const ArrayInfo& info = series.info;
  if (info.channels == 3 && info.dtype == DType::u8 && series.levels.front().groups == 1)
    series.info.background = {highest_of(DType::u8)};
}

void read_calibration(const Page& page, std::string_view description, ArrayInfo& info) {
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
  info.placement = Placement::on_stage(spacing, origin);
}

}  // namespace

Series read_aperio(Directories& directories, std::string_view description,
                   const OpenOptions& options) {
  Series series("svs", {{directories.page(0)}, 1, options.raw}, directories);
  for (Index i = 1; i < directories.size(); ++i) {
    const PagePtr page = directories.page(i);
    if (page->format.tiled) series.offer_level({{page}, 1, options.raw});  // Thumbnails are not.
  }
  if (const double spacing = checked_spacing(number_after(description, "|MPP = ", 0)); spacing > 0)
    series.info.placement = Placement::on_stage({0, spacing, spacing});
  whiten_if_brightfield(series);
  return series;
}

Series read_imagej(Directories& directories, std::string_view description,
                   const OpenOptions& options) {
  const auto count = [&](std::string_view key) {
    const double number = number_after(description, key, 1);
    if (number < 1 || number > kMostDirectories)
      fail(Fault::input, "it states {} planes, and the limit is {}", number, kMostDirectories);
    return static_cast<Index>(number);
  };
  const Index images = count("\nimages=");
  // Past 4 GiB, only the first plane has a directory.
  const bool listed = !directories.is_broken() && directories.size() >= images;
  const PagePtr first = directories.page(0);
  PageGrid grid{{count("\nframes="), count("\nslices="), count("\nchannels=")},
                "tzc",
                [=](Directories& from, Index i) {
                  return listed || images == 1 ? from.page(i) : following(*first, i);
                }};
  if (grid.sides[0] * grid.sides[1] * grid.sides[2] != images) grid.sides = {1, images, 1};

  OpenOptions as_stored = options;
  as_stored.raw = true;  // A lookup table only says how ImageJ shows the values.
  // Other programs append pages, and keep the description.
  const bool outgrown = listed && images == 1 && directories.size() > 1;
  Series series =
      outgrown ? read_plain(directories, as_stored) : grid.series("imagej", directories, as_stored);
  read_calibration(*first, description, series.info);
  if (const double step = number_after(description, "\nfinterval=", 0); step > 0) {
    const std::string_view unit = value_after(description, "\ntunit=");
    series.info.time.step = step;
    series.info.time.seconds = unit.empty() ? 1 : seconds_in(unit);
  }
  // ImageJ has no int16, and stores it as uint16 with a straight line for calibration.
  if (!options.raw && series.info.dtype == DType::u16 && value_after(description, "\ncf=") == "0" &&
      number_after(description, "\nc0=", 0) == kLowest<int16_t> &&
      number_after(description, "\nc1=", 0) == 1) {
    series.info.dtype = DType::i16;
    for (Stack& level : series.levels) level.shifted = true;
  }
  return series;
}

Series read_qptiff(Directories& directories, const OpenOptions& options) {
  Stack full{.raw = options.raw};
  std::map<Extent, Stack> reduced;
  std::vector<std::string> names;
  for (Index i = 0; i < directories.size(); ++i) {
    const PagePtr page = directories.page(i);
    const Handle tiff = page->open();
    const std::string_view description = tiff.text(TIFFTAG_IMAGEDESCRIPTION);
    pugi::xml_document xml;
    xml.load_buffer(description.data(), description.size(), pugi::parse_default,
                    pugi::encoding_utf8);
    check_allocations();
    const pugi::xml_node root = xml.document_element();
    const std::string_view kind = root.child_value("ImageType");
    if (kind == "ReducedResolution") reduced[page->format.extent].pages.push_back(page);
    if (kind != "FullResolution") continue;
    full.pages.push_back(page);
    const std::string marker = root.child_value("Biomarker");
    names.push_back(marker.empty() ? root.child_value("Name") : marker);
  }
  full.groups = std::max(static_cast<int>(full.pages.size()), 1);
  Series series("qptiff", full, directories);
  for (auto& [extent, stack] : reduced) series.offer_level({stack.pages, full.groups, full.raw});
  series.info.name_channels(names);
  whiten_if_brightfield(series);
  return series;
}

}  // namespace tilewise::tiff
