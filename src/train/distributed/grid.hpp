#pragma once

#include "distributed/shard.hpp"

namespace tilewise {

class TrainingSetup;

/// How ranks divide a training step. A replica is the ranks that have slabs of the same samples.
/// Their numbers are consecutive, so that halos stay on one machine where they can.
struct RankGrid {
  static constexpr int kMaxRanks = 1 << 16;

  /// Parses "2x1x4x1": samples, depth, height and width.
  static RankGrid parse(std::string_view given);
  std::string to_text() const;

  int replica_size() const { return static_cast<int>(volume(space)); }
  int ranks() const { return replicas * replica_size(); }
  int replica_of(int rank) const { return rank / replica_size(); }
  Shard shard_of(int rank) const { return {space, rank % replica_size()}; }
  bool operator==(const RankGrid&) const = default;

  int replicas = 1;
  Extent space{1, 1, 1};
};

/// Lists the grids that give every rank work. The most replicas come first, and then the least
/// border.
std::vector<RankGrid> grids_for(const TrainingSetup& setup, int ranks);
/// Fails, listing the valid grids, unless this is one. With no grid, fails if there is none.
void check_grid(const TrainingSetup& setup, const std::optional<RankGrid>& grid, int ranks);

}  // namespace tilewise
