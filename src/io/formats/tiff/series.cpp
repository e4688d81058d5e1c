#include "io/formats/tiff/series.hpp"

#include "array/axes.hpp"
#include "base/units.hpp"
#include "io/formats/tiff/geo.hpp"
#include "io/limits.hpp"
#include "io/metadata/colours.hpp"
#include "io/metadata/record.hpp"

namespace tilewise::tiff {
namespace {

constexpr Index kLargestProfile = 64 * kMiB;

Alpha alpha_of(std::span<const uint16_t> extras) {
  if (!extras.empty() && extras.back() == EXTRASAMPLE_ASSOCALPHA) return Alpha::premultiplied;
  return !extras.empty() && extras.back() == EXTRASAMPLE_UNASSALPHA ? Alpha::straight : Alpha::none;
}

void read_tags(const Stack& stack, ArrayInfo& info) {
  const Handle tiff = stack.first_page().open();
  const Page::Format& format = stack.format();
  const auto unit = tiff.field<uint16_t>(TIFFTAG_RESOLUTIONUNIT);
  const double per_metre = unit == RESUNIT_CENTIMETER ? 100 : unit == RESUNIT_INCH ? 1 / 0.0254 : 0;
  info.position = SpatialTransform::on_stage(
      {0, spacing_from_resolution(tiff.field<float>(TIFFTAG_YRESOLUTION) * per_metre),
       spacing_from_resolution(tiff.field<float>(TIFFTAG_XRESOLUTION) * per_metre)});
  if (stack.groups == 1 && format.decoding != Decoding::libtiff_rgba) {
    if (info.channels > 1) info.alpha = alpha_of(tiff.array<uint16_t>(TIFFTAG_EXTRASAMPLES));
    if (format.photometric == PHOTOMETRIC_SEPARATED) info.name_channels(kCmykNames);
    // Further channels would keep a writer from seeing that these three are colours.
    for (int c = 0; c < 3 && format.photometric == PHOTOMETRIC_RGB && info.colour_channels() > 3;
         ++c)
      info.edit_band(c).colour = kRedGreenBlue[c];
  }
  if (stack.raw && info.dtype == DType::u8)
    info.class_colours = colours_of_palette(stack.first_page().palette);
  const auto profile = tiff.array<std::byte>(TIFFTAG_ICCPROFILE);
  if (!profile.empty() && std::ssize(profile) <= kLargestProfile)
    info.icc_profile = std::make_shared<std::vector<std::byte>>(profile.begin(), profile.end());
  apply_record(tiff.text(TIFFTAG_IMAGEDESCRIPTION), info);
  read_georeference(stack, tiff, info);
}

// Whether `page` is a downsampled copy of `base`. Slides also hold thumbnails, labels and
// overviews, which have another aspect ratio.
bool is_level_of(const Page& base, const Page& page) {
  const Extent& whole = base.format.extent;
  const Extent& part = page.format.extent;
  const double aspect = static_cast<double>(whole[kY]) / static_cast<double>(whole[kX]);
  return page.unsupported.empty() && !page.mask && part != whole && part[kY] <= whole[kY] &&
         part[kX] <= whole[kX] && page.format.samples == base.format.samples &&
         page.format.type.dtype() == base.format.type.dtype() &&
         page.palette.size() == base.palette.size() &&
         std::abs(aspect * static_cast<double>(part[kX]) - static_cast<double>(part[kY])) <=
             2 + aspect;
}

}  // namespace

Series::Series(std::string format, const Stack& stack, Directories& directories)
    : source{{std::move(format), stack.format().codec_name()}}, info(stack.describe()) {
  source.storage.tile = {stack.format().chunk[kY], stack.format().chunk[kX]};
  read_tags(stack, info);
  set_stack(stack, directories);
}

void Series::set_stack(const Stack& stack, Directories& directories) {
  levels = {stack};
  for (size_t k = 0; k < stack.first_page().sub_ifds.size(); ++k) {
    Stack level = stack;
    bool whole = true;
    for (PagePtr& page : level.pages) {
      whole = whole && (!page || k < page->sub_ifds.size());
      if (!page || !whole) continue;
      const bool blank = page->blank;
      page = page->file == directories.file() ? directories.page_at(page->sub_ifds[k])
                                              : Directories(page->file).page_at(page->sub_ifds[k]);
      if (blank) page = blank_page_like(*page);
    }
    if (whole) try_add_level(std::move(level));
  }
}

void Series::try_add_level(Stack stack) {
  const auto fits = [&base = levels.front().first_page(),
                     &format = stack.format()](const PagePtr& page) {
    return !page || (is_level_of(base, *page) && page->format == format);
  };
  if (std::ssize(levels) < kMaxLevels && stack.pages.size() == levels.front().pages.size() &&
      std::ranges::all_of(stack.pages, fits)) {
    levels.push_back(std::move(stack));
  }
}

Series PageGrid::series(std::string format, Directories& directories,
                        const OpenOptions& options) const {
  const std::string& name = directories.file()->name();
  const PagePtr first = page(directories, 0);
  std::vector<Index> shape;
  std::string named;
  for (size_t i = 0; i < dims.size(); ++i) {
    if (dims[i] == 1) continue;
    shape.push_back(dims[i]);
    if (!letters.empty()) named += letters[i];
  }
  const bool stacked = !shape.empty();
  const bool is_guess = shape.size() == 1 && named.empty() && options.axes.empty();
  if (shape.size() == 1 && named.empty()) named = "z";
  shape.insert(shape.end(), {first->format.extent[kY], first->format.extent[kX]});
  named += "yx";
  if (stacked && !options.axes.empty()) {
    named = options.axes;
    if (Stack{{first}, 1, options.raw}.channels_in_page() > 1 && named.ends_with('c'))
      named.pop_back();
    if (!named.ends_with("yx"))
      throw AxesMismatch{UsageError(option("axes", named), "the pages of {} are its y and x", name)
                             .with_hint("name those last"),
                         shape};
  } else if (!Axes::are_valid(named, shape)) {
    throw InputError(name, "cannot tell the axes of the shape ({})", join(shape, ", "))
        .with_hint("name them with {}", option("axes"));
  }

  const Axes axes(named, shape, name);
  const ArrayInfo size = axes.describe(DType::u8);
  std::vector<Index> strides(shape.size(), 1);
  for (auto i = std::ssize(shape) - 4; i >= 0; --i) strides[i] = strides[i + 1] * shape[i + 1];
  const auto stride = [&](char axis) { return axes.of(axis, strides, 0); };
  const auto stack_at = [size, page = page, raw = options.raw, t = stride('t'), z = stride('z'),
                         c = stride('c')](Directories& from, Index time) {
    Stack stack{{}, size.channels, raw};
    for (Index i = 0; i < size.extent[kZ] * size.channels; ++i)
      stack.pages.push_back(page(from, time * t + i / size.channels * z + i % size.channels * c));
    return stack;
  };
  Series result(std::move(format), stack_at(directories, 0), directories);
  result.stack_at = stack_at;
  result.info.time.count = axes.time_points();
  ArrayInfo recorded;
  if (is_guess && !apply_record(first->open().text(TIFFTAG_IMAGEDESCRIPTION), recorded))
    result.info.axes_from = Axes("", result.info.shape(), name).describe(DType::u8).axes_from;
  result.source.takes_axes = stacked;
  return result;
}

PagePtr contiguous_page(const Page& first, Index number) {
  const Page::Format& format = first.format;
  if (format.decoding != Decoding::none || format.tiled || format.planar)
    throw InputError("it has fewer directories than planes");
  check_chunk_bytes(static_cast<double>(format.row_bytes()), first.file->name());
  const double bytes = format.bytes_in_rows(format.extent[kY]);
  if (bytes * static_cast<double>(number + 1) > static_cast<double>(first.file->size()))
    throw InputError("plane {} lies past its end", number);
  auto page = std::make_shared<Page>(first);
  page->sub_ifds.clear();
  page->shape_json = {};
  page->format.chunk = format.extent;
  page->lengths = {static_cast<Index>(bytes)};
  page->offsets = {first.offsets.front() + number * page->lengths.front()};
  return page;
}

PagePtr blank_page_like(const Page& model) {
  auto page = std::make_shared<Page>(model);
  std::ranges::fill(page->lengths, 0);
  page->blank = true;
  return page;
}

void set_pixel_size(double height, double width, ArrayInfo& info) {
  const Triple spacing = {0, checked_spacing(height), checked_spacing(width)};
  if (spacing[kY] > 0 && spacing[kX] > 0) info.position = SpatialTransform::on_stage(spacing);
}

void set_time_step(double step, ArrayInfo& info) {
  constexpr int kDigits = 7;
  if (info.time.count == 1 || !std::isfinite(step) || step <= 0) return;
  info.time.step = rounded_to_digits(step, kDigits);
  info.time.seconds = 1;
}

}  // namespace tilewise::tiff
