#pragma once

#include <vector>

#include "base/box.hpp"
#include "distributed/shard.hpp"

namespace tilewise {

class TrainingSetup;

/// How ranks divide a training step. A replica is a group of ranks that split the same samples in
/// space, into one shard each. Its ranks are consecutive, so that halo exchanges stay on one
/// machine where they can.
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
  Extent space{1, 1, 1};  ///< The number of shards along z, y and x.
};

/// Lists the grids that give every rank work. Those with the most replicas come first, and then
/// those with the least boundary between shards.
std::vector<RankGrid> grids_for(const TrainingSetup& setup, int ranks);
/// Fails, listing the valid grids, unless this is one. With no grid, fails if there is none.
void check_grid(const TrainingSetup& setup, const std::optional<RankGrid>& grid, int ranks);

/// Assigns the samples of a training step to replicas. All ranks compute the same assignment.
class SampleAssignment {
 public:
  /// One micro-batch of a replica.
  struct Share {
    Interval indices;
    Index sync_batch_size = 0;  ///< As `TrainingSetup::sync_batch_size`, for this batch.
  };

  /// Returns the most samples that one replica may get, out of `samples`. With `balances` (load
  /// balancing), a faster replica may get up to twice as many as an even split would give it.
  static Index largest_share(Index samples, int replicas, bool balances);

  /// `sync_batch_size` is as in `TrainingSetup`.
  SampleAssignment(int replicas, Index micro_batch_size, Index sync_batch_size)
      : speeds_(replicas, 1),
        micro_batch_size_(micro_batch_size),
        sync_batch_size_(sync_batch_size) {}

  /// Replicas are equally fast until this is called.
  void set_speeds(std::vector<double> speeds) { speeds_ = std::move(speeds); }
  /// Returns a replica's micro-batches, given the sample indices of a training step. If there are
  /// fewer samples than replicas, the last replicas get none.
  std::vector<Share> shares_for(Interval step, int replica) const;

 private:
  Interval share_of(Interval indices, int replica) const;

  std::vector<double> speeds_;
  Index micro_batch_size_;
  Index sync_batch_size_;
};

}  // namespace tilewise
