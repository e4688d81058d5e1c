// TIFF that is of no dialect, but perhaps has the description that tifffile writes.

#include <cctype>

#include "io/json.hpp"
#include "io/limits.hpp"
#include "io/tiff/series.hpp"

namespace tilewise::tiff {
namespace {

struct Group {
  std::vector<PagePtr> pages;
  std::vector<PagePtr> reduced;  // Those that follow its last page.
  PageGrid grid;                 // If tifffile gave its shape.
  Index wanted = 0;              // The pages that it then has.
  bool truncated = false;        // Only the first of them has a directory.
};

// The note gives the whole array's shape, which ends in that of a page.
void read_shape_note(const Page& page, Group& group) {
  Json note;
  try {
    note = parse_json(page.shape_note);
  } catch (const Error&) {
    return;
  }
  std::vector<double> shape = numbers_of(member(note, "shape"));
  std::string letters = word_of(member(note, "axes"));
  if (letters.size() != shape.size()) letters.clear();
  const auto [depth, height, width] = to_triple(page.format.extent);
  double samples = 1;
  for (; !shape.empty() && samples < height * width * page.format.samples; shape.pop_back())
    samples *= shape.back();
  double pages = 1;
  for (const double side : shape) pages *= side >= 1 && side == std::floor(side) ? side : 0;
  if (samples != height * width * page.format.samples || pages < 2 || pages > kMostDirectories)
    return;

  letters.resize(std::min(letters.size(), shape.size()));
  for (size_t i = 0; i < letters.size(); ++i) {
    letters[i] = static_cast<char>(std::tolower(static_cast<unsigned char>(letters[i])));
    if (shape[i] > 1 && std::string_view("zct").find(letters[i]) == std::string::npos) letters = {};
  }
  group.grid = {{shape.begin(), shape.end()}, letters};
  group.wanted = static_cast<Index>(pages);
  group.truncated = member(note, "truncated") == true;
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
    Group fresh;
    if (!page->shape_note.empty()) read_shape_note(*page, fresh);
    const auto takes = [&](const Group& group) {
      const bool open =
          group.wanted == 0 || (!group.truncated && std::ssize(group.pages) < group.wanted);
      const Page& model = *group.pages.front();
      return open && fresh.wanted == 0 && model.format == page->format &&
             model.unsupported == page->unsupported && model.palette.size() == page->palette.size();
    };
    const auto recent = groups.end() - std::min(std::ssize(groups), kMostSearched);
    last = std::find_if(recent, groups.end(), takes) - groups.begin();
    if (last == std::ssize(groups)) groups.push_back(std::move(fresh));
    groups[last].pages.push_back(page);
  }
  if (groups.empty()) fail(Fault::input, "it has no directory");
  return groups;
}

}  // namespace

Series read_plain(Directories& directories, const OpenOptions& options) {
  std::vector<Group> groups = find_groups(directories);
  Group& group = groups[chosen_series(options, std::ssize(groups), directories.file()->name())];
  // Programs that edit a file often keep a description that no longer holds.
  if (!group.truncated && group.wanted != std::ssize(group.pages))
    group.grid = {{std::ssize(group.pages)}};
  group.grid.page = [&](Index number) {
    return group.truncated ? following(*group.pages.front(), number) : group.pages[number];
  };
  Series series = group.grid.series("tiff", directories, options);
  series.source.storage.series = std::ssize(groups);
  for (const PagePtr& page : group.reduced) series.offer_level({{page}, 1, options.raw});
  return series;
}

}  // namespace tilewise::tiff
