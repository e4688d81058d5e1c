// TIFF that is of no dialect, but perhaps has the description that tifffile writes.

#include "base/parse.hpp"
#include "io/decode_errors.hpp"
#include "io/formats/tiff/geo.hpp"
#include "io/formats/tiff/page.hpp"
#include "io/formats/tiff/series.hpp"
#include "io/limits.hpp"
#include "io/read/chunked_array.hpp"
#include "io/text/json.hpp"

namespace tilewise::tiff {
namespace {

class PageStore final : public ChunkStore {
 public:
  explicit PageStore(std::vector<PagePtr> pages) : pages_(std::move(pages)) {}

  const std::byte* load(std::span<const Index> position, Scratch& scratch) const override {
    Index number = 0;
    for (size_t i = 0; i < position.size(); ++i)
      number = number * (shape[i] / chunk[i]) + position[i];
    const Handle tiff = pages_[number]->open();
    const std::span<std::byte> samples = scratch.coder.input(chunk_bytes());
    Index done = 0;
    for (uint32_t strip = 0; done < std::ssize(samples); ++strip) {
      const Index got =
          TIFFReadEncodedStrip(tiff.get(), strip, &samples[done], std::ssize(samples) - done);
      tiff.check(got > 0);
      done += got;
    }
    return samples.data();
  }

  Index held_bytes() const override {
    return std::ssize(pages_) * pages_.front()->held_bytes() + 2 * chunk_bytes();
  }

 private:
  std::vector<PagePtr> pages_;
};

// Pages as the chunks of an array of this shape, whose last `page_rank` dimensions fill one. It is
// for arrays whose y and x are not those of their pages.
std::shared_ptr<const ChunkStore> page_store(std::vector<PagePtr> pages, std::vector<Index> shape,
                                             Index page_rank) {
  const PagePtr first = pages.front();
  const Page::Format& format = first->format;
  if (format.tiled || format.bits != 8 * format.type.bytes() || !first->unsupported.empty() ||
      (format.decoding != Decoding::none && format.decoding != Decoding::libtiff)) {
    throw Unreadable(first->file->name(), "its pages are not its y and x, which needs plain strips")
        .with_hint("save it again with photometric='minisblack', and y and x last");
  }
  const auto store = std::make_shared<PageStore>(std::move(pages));
  store->name = first->file->name();
  store->type = {format.type.stored};
  store->chunk = store->shape = std::move(shape);
  std::fill(store->chunk.begin(), store->chunk.end() - page_rank, 1);
  store->lay_out();
  return store;
}

// tifffile gives the whole array's shape, which ends in that of a page.
struct StatedShape {
  std::vector<Index> shape;
  std::string letters;  // Empty if the axes are not stated.
  Index dims_in_page = 0;
  Index pages = 1;
  bool truncated = false;  // Only the first page has a directory.
};

struct Group {
  std::optional<StatedShape> stated;
  std::vector<PagePtr> pages;
  std::vector<PagePtr> reduced;  // The reduced images and masks that follow the last page.

  // Frames that were saved one by one each state a shape of one page, and still make a stack.
  bool is_counted() const { return stated && stated->pages > 1; }
  bool is_full() const {
    return is_counted() && (stated->truncated || std::ssize(pages) == stated->pages);
  }
};

std::optional<StatedShape> read_stated_shape(const Page& page) {
  if (page.shape_json.empty()) return std::nullopt;
  const Json json = parse_json_or_null(page.shape_json);
  const std::vector<double> shape = numbers_of(member(json, "shape"));
  const auto [depth, height, width] = to_triple(page.format.extent);
  const double in_page = height * width * page.format.samples;
  StatedShape stated{.letters = string_of(member(json, "axes")),
                     .truncated = member(json, "truncated") == true};
  double samples = 1;
  double pages = 1;
  for (auto i = std::ssize(shape) - 1; i >= 0; --i) {
    if (shape[i] < 1 || shape[i] > kMaxDimension || shape[i] != std::floor(shape[i]))
      return std::nullopt;
    stated.dims_in_page += samples < in_page ? 1 : 0;
    (samples < in_page ? samples : pages) *= shape[i];
  }
  if (samples != in_page || pages > kMaxDirectories) return std::nullopt;
  stated.shape = {shape.begin(), shape.end()};
  stated.pages = static_cast<Index>(pages);
  if (stated.letters.size() != shape.size()) stated.letters.clear();
  stated.letters = lower_case(stated.letters);
  return stated;
}

std::vector<Group> find_groups(Directories& directories) {
  constexpr Index kMostSearched = 256;  // Keeps a file whose pages all differ from taking long.
  std::vector<Group> groups;
  Index last = -1;
  for (Index i = 0; i < directories.size(); ++i) {
    const PagePtr page = directories.page(i);
    if (last >= 0 && (page->reduced || page->mask)) {
      groups[last].reduced.push_back(page);
      continue;
    }
    Group fresh{read_stated_shape(*page)};
    const auto takes = [&](const Group& group) {
      const Page& model = *group.pages.front();
      return !group.is_full() && !fresh.is_counted() && model.format == page->format &&
             model.unsupported == page->unsupported && model.palette.size() == page->palette.size();
    };
    const auto recent = groups.end() - std::min(std::ssize(groups), kMostSearched);
    last = std::find_if(recent, groups.end(), takes) - groups.begin();
    if (last == std::ssize(groups)) groups.push_back(std::move(fresh));
    groups[last].pages.push_back(page);
  }
  if (groups.empty()) throw InputError("it has no directory");
  return groups;
}

// tifffile makes a page of an array's last dimensions, whichever axes they are, and takes a
// dimension of 3 or 4 for colours.
bool pages_are_planes(const StatedShape& stated, std::string_view letters,
                      const Page::Format& format) {
  std::string in_page;
  for (size_t i = stated.shape.size() - stated.dims_in_page; i < letters.size(); ++i) {
    if (stated.shape[i] > 1 || letters[i] == 'y' || letters[i] == 'x') in_page += letters[i];
  }
  const std::string_view usual = format.samples == 1 ? "yx" : format.planar ? "cyx" : "yxc";
  return in_page == usual || in_page.size() < 2;
}

Series read_across_pages(const Group& group, const StatedShape& stated, const std::string& letters,
                         Directories& directories, const OpenOptions& options) {
  Series series("tiff", {{group.pages.front()}, 1, true}, directories);
  const auto store = page_store(group.pages, stated.shape, stated.dims_in_page);
  const Axes axes(letters, store->shape, store->name);

  ArrayInfo info = axes.describe(store->type.dtype());
  info.position = SpatialTransform::on_stage(series.info.spacing());
  series.source.time_point = [=, skip = options.skip_damaged](Index time) {
    return Pyramid{
        {chunked_array(store, Axes(letters, store->shape, store->name), time, info, skip)}};
  };
  series.source.levels = series.source.time_point(0);
  series.source.takes_axes = true;
  return series;
}

Series read_group(const Group& group, Directories& directories, const OpenOptions& options) {
  const auto pages = std::make_shared<const std::vector<PagePtr>>(group.pages);
  PageGrid grid{
      {std::ssize(*pages)}, "", [pages](Directories&, Index number) { return (*pages)[number]; }};
  // Programs that edit a file often keep a description that no longer holds.
  if (!group.stated || (!group.stated->truncated && group.stated->pages != std::ssize(group.pages)))
    return grid.series("tiff", directories, options);

  const StatedShape& stated = *group.stated;
  const std::string& letters = options.axes.empty() ? stated.letters : options.axes;
  if (!stated.truncated && Axes::are_valid(letters, stated.shape) &&
      !pages_are_planes(stated, letters, group.pages.front()->format)) {
    return read_across_pages(group, stated, letters, directories, options);
  }
  grid.dims = {stated.shape.begin(), stated.shape.end() - stated.dims_in_page};
  grid.letters = stated.letters.substr(0, grid.dims.size());
  for (size_t i = 0; i < grid.letters.size(); ++i) {
    if (grid.dims[i] > 1 && grid.letters.find_first_of("zct", i) != i) grid.letters.clear();
  }
  if (stated.truncated)
    grid.page = [pages](Directories&, Index number) {
      return number == 0 ? pages->front() : contiguous_page(*pages->front(), number);
    };
  return grid.series("tiff", directories, options);
}

}  // namespace

Series read_plain(Directories& directories, const OpenOptions& options) {
  const std::string& name = directories.file()->name();
  const std::vector<Group> groups = find_groups(directories);
  const Group& group = groups[chosen_series(options, std::ssize(groups), name)];
  Series series = read_group(group, directories, options);
  series.source.storage.series = std::ssize(groups);
  for (const PagePtr& page : group.reduced) series.try_add_level({{page}, 1, options.raw});
  const Page& first = *group.pages.front();
  Pyramid& masks = series.source.masks;
  masks = masks_among(group.reduced, first.format.orientation, options.skip_damaged);
  if (masks.empty() && is_first(first))
    masks = masks_beside(*first.file, first.format.orientation, options.skip_damaged);
  return series;
}

}  // namespace tilewise::tiff
