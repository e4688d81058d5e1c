#pragma once

#include "core/shard.hpp"

namespace tilewise {

class Course;

/// How ranks divide a step. A lane is the ranks that have slabs of the same samples. Theirs are
/// consecutive numbers, so that halos stay on one machine where they can.
struct RankGrid {
  static constexpr int kMostRanks = 1 << 16;

  /// From "2x1x4x1": samples, depth, height and width.
  static RankGrid parse(std::string_view given);
  std::string to_text() const;

  int lane_size() const { return static_cast<int>(volume(space)); }
  int ranks() const { return lanes * lane_size(); }
  int lane_of(int rank) const { return rank / lane_size(); }
  Shard shard_of(int rank) const { return {space, rank % lane_size()}; }
  bool operator==(const RankGrid&) const = default;

  int lanes = 1;
  Extent space{1, 1, 1};
};

/// Those that give every rank work. The most lanes come first, and then the least border.
std::vector<RankGrid> grids_for(const Course& course, int ranks);
/// Fails, listing those, unless it is one. With no grid, fails if there is none.
void check_grid(const Course& course, const std::optional<RankGrid>& grid, int ranks);

}  // namespace tilewise
