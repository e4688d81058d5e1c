#include "train/ranks/grid.hpp"

#include "core/parse.hpp"
#include "train/course.hpp"

namespace tilewise {
namespace {

Index most_lanes(const Course& course) {
  const Index step = std::min(course.config.samples_per_step(), course.training->examples().count);
  return course.coupled_batch() > 0 ? course.coupled_batch() : step;
}

Extent most_slabs(const Course& course) {
  Extent most = {kLongestSide, kLongestSide, kLongestSide};
  for (const Feeder::Shape& shape : course.training->shapes()) {
    for (const int a : kAxes)
      most[a] = std::clamp<Index>(shape.image.extent[a] / Shard::kThinnest, 1, most[a]);
  }
  return course.config.cluster.asynchronous ? Extent{1, 1, 1} : most;
}

}  // namespace

RankGrid RankGrid::parse(std::string_view given) {
  std::string list(given);
  std::ranges::replace_if(list, [](char c) { return c == 'x' || c == 'X'; }, ',');
  const std::vector<int> sides = parse_numbers<int>(list);
  if (sides.size() != 4 || std::ranges::min(sides) < 1 ||
      1.0 * sides[0] * sides[1] * sides[2] * sides[3] > kMostRanks)
    fail(Fault::usage, "give the ranks along samples, depth, height and width, such as 2x1x4x1");
  return {sides[0], {sides[1], sides[2], sides[3]}};
}

std::string RankGrid::to_text() const { return text("{}x{}", lanes, join(space, "x")); }

std::vector<RankGrid> grids_for(const Course& course, int ranks) {
  const Extent most = most_slabs(course);
  const Extent extent = course.training->shapes().front().image.extent;
  std::vector<RankGrid> grids;
  for (auto lanes = static_cast<int>(std::min<Index>(ranks, most_lanes(course))); lanes > 0;
       --lanes) {
    if (ranks % lanes != 0) continue;
    for (const Extent& space : grids_over(extent, ranks / lanes)) {
      if (Box::of(most).contains(Box::of(space))) grids.push_back({lanes, space});
    }
  }
  return grids;
}

void check_grid(const Course& course, const std::optional<RankGrid>& grid, int ranks) {
  constexpr size_t kMostListed = 40;
  const std::vector<RankGrid> valid = grids_for(course, ranks);
  if (grid ? std::ranges::count(valid, *grid) > 0 : !valid.empty()) return;
  const std::string limits = text("these samples and batches allow at most {}x{}",
                                  most_lanes(course), join(most_slabs(course), "x"));
  if (valid.empty()) {
    int fewer = ranks - 1;
    while (grids_for(course, fewer).empty()) --fewer;
    fail(Fault::usage, "{} ranks fit no grid, as {}; use {} ranks, or larger batches", ranks,
         limits, fewer);
  }
  std::vector<std::string> names;
  for (const RankGrid& one : std::span(valid).first(std::min(valid.size(), kMostListed)))
    names.push_back(one.to_text());
  fail(Fault::usage, "--grid {}: {}; choose from {}{}", grid->to_text(),
       grid->ranks() != ranks ? text("this is for {} ranks, not {}", grid->ranks(), ranks) : limits,
       join(names, ", "), valid.size() > kMostListed ? " and more" : "");
}

}  // namespace tilewise
