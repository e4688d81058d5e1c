// Decides which pages are the image, its planes and its levels.

#include <cmath>

#include "core/budget.hpp"
#include "io/error_trap.hpp"
#include "io/tiff/description.hpp"
#include "io/tiff/page_array.hpp"
#include "io/tiff/tiff.hpp"

namespace tilewise {
namespace {

using namespace tiff;

// Writers shrink by a whole factor, and round the sides one way or the other. The ratio of the
// sides is then only near the true factor, and would shift the far edge by up to a pixel.
std::array<double, 3> downsample_of(const Extent& base, const Extent& level) {
  const auto ratio = [&](int a) {
    return static_cast<double>(base[a]) / static_cast<double>(level[a]);
  };
  const double longer = ratio(base[kY] > base[kX] ? kY : kX);
  for (const double factor : {std::exp2(std::round(std::log2(longer))), std::round(longer)}) {
    const auto fits = [&](int a) {
      return std::abs(static_cast<double>(base[a]) / factor - static_cast<double>(level[a])) < 1;
    };
    if (factor > 1 && fits(kY) && fits(kX)) return {1, factor, factor};
  }
  return {1, ratio(kY), ratio(kX)};
}

// Slides also hold thumbnails, labels and overviews. They are in strips, or of another shape.
bool is_level_of(const Page& base, const Page& page) {
  const Extent& whole = base.format.extent;
  const Extent& part = page.format.extent;
  const double scaled_height = static_cast<double>(whole[kY]) * static_cast<double>(part[kX]) /
                               static_cast<double>(whole[kX]);
  const double tolerance = 2 + static_cast<double>(whole[kY]) / static_cast<double>(whole[kX]);
  return page.unsupported.empty() && !page.mask && volume(part) < volume(whole) &&
         (is_aperio(base.description) ? page.format.tiled : page.reduced) &&
         page.format.channels == base.format.channels && page.format.type == base.format.type &&
         std::abs(scaled_height - static_cast<double>(part[kY])) <= tolerance;
}

void check_page(const Document& document, const Page& page, ArrayInfo info) {
  const File& file = *document.file;
  check_limits(info, file.name());
  info.extent = page.format.chunk;
  check_limits(info, file.name());
  const Index size = file.size();
  for (size_t i = 0; i < page.offsets.size() && !document.skip_damaged; ++i) {
    if (page.offsets[i] + page.lengths[i] > size && page.lengths[i] > 0) {
      fail(
          Fault::input,
          "{}: the file is truncated: it has {} bytes, and pixels up to byte {}; copy it again, or "
          "pass --skip-damaged",
          file.name(), size, page.offsets[i] + page.lengths[i]);
    }
  }
}

ArrayInfo describe_page(const Page& page) {
  ArrayInfo info{.extent = page.format.extent,
                 .channels = page.format.channels,
                 .channel_axis = page.format.channels > 1,
                 .alpha = page.alpha,
                 .dtype = *page.format.type.dtype(),
                 .spacing = page.spacing};
  if (!page.icc_profile.empty())
    info.icc_profile = std::make_shared<std::vector<std::byte>>(page.icc_profile);
  apply_description(page.description, info);
  return info;
}

std::vector<const Page*> find_planes(const Document& document) {
  const Page& base = document.pages.top_level.front();
  std::vector<const Page*> planes = {&base};
  for (const Page& page : std::span(document.pages.top_level).subspan(1)) {
    if (page.format == base.format && page.unsupported.empty() && !page.reduced && !page.mask) {
      planes.push_back(&page);
    }
  }
  if (planes.size() > 1 && describes_hyperstack(base.description)) {
    fail(Fault::input,
         "{}: OME-TIFF and ImageJ hyperstacks are not supported; export one series as .npy",
         document.file->name());
  }
  if (const Index stated = imagej_planes(base.description); stated > std::ssize(planes)) {
    fail(Fault::input,
         "{}: an ImageJ stack of {} planes in {} pages is not supported; export it as .npy",
         document.file->name(), stated, planes.size());
  }
  return planes;
}

std::vector<const Page*> find_levels(const Pages& pages) {
  std::vector<const Page*> levels;
  for (const auto* list : {&pages.below_first, &pages.top_level}) {
    for (const Page& page : *list) {
      if (is_level_of(pages.top_level.front(), page)) levels.push_back(&page);
    }
  }
  std::ranges::stable_sort(levels, std::greater{},
                           [](const Page* page) { return volume(page->format.extent); });
  return levels;
}

}  // namespace

Source open_tiff(const SharedFile& file, const OpenOptions& options) {
  const auto document = std::make_shared<const Document>(
      file, naming_damage(file->name(), "TIFF", [&] { return read_pages(*file); }),
      options.skip_damaged);
  const Page& base = document->pages.top_level.front();
  if (!base.unsupported.empty()) {
    fail(Fault::input, "{}: TIFF with {} is not supported; save it as plain grey or RGB",
         file->name(), base.unsupported);
  }

  ArrayInfo info = describe_page(base);
  const std::vector<const Page*> planes = find_planes(*document);
  info.rank = planes.size() > 1 ? 3 : 2;
  info.extent[kZ] = std::ssize(planes);
  for (const Page* page : planes) check_page(*document, *page, info);
  Source source{is_aperio(base.description) ? "svs" : "tiff",
                {{page_array(document, planes, info)}}};
  if (info.rank == 3) return source;

  for (const Page* page : find_levels(document->pages)) {
    info.extent = page->format.extent;
    check_page(*document, *page, info);
    source.levels.push_back(
        {page_array(document, {page}, info), downsample_of(base.format.extent, info.extent)});
  }
  return source;
}

}  // namespace tilewise
