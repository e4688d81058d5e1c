#pragma once

#include <cmath>

#include "train/course.hpp"
#include "train/parameter_list.hpp"
#include "train/ranks/grid.hpp"

namespace tilewise {

/// Suits the course's feeders to a grid.
void divide_course(const Course& course, const RankGrid& grid);
ClusterConfig::Cache cache_for(const ClusterConfig& config, const RankGrid& grid);

/// Claims all that one rank needs to train, and then tells what each part got.
class Provisions {
 public:
  /// The course must be divided for the grid. Without a basis, the machine's is used.
  Provisions(Job& job, const Course& course, const RankGrid& grid, int rank,
             const PlanBasis* basis = nullptr);

  GraphRunner& runner() { return runner_; }
  const ParameterList& parameters() const { return parameters_; }
  const Grant& least() const { return least_; }

  // Once the budget is settled.
  Grant granted() const { return network_->granted(); }
  Index unused_by(const Schedule& schedule) const { return network_->unused_by(schedule); }
  Index cache_bytes() const { return cache_->granted; }
  Resources feed_resources() const;
  std::optional<Loader::GpuRoom> gpu_room(const Feeder& feeder) const;

  /// What the feeder's largest feed takes on the runner's basis. Endless if it does not fit.
  struct Ways {
    /// Of the slowest rank.
    Ways& operator|=(const Ways& other);
    bool prefers_layers() const;

    double by_layers = HUGE_VAL;
    double streamed = HUGE_VAL;
  };
  Ways ways_for(const Feeder& feeder);

 private:
  Grant least_for(const Feeder& feeder, const GraphWork& work) const;
  void claim_network();

  Job& job_;
  const Course& course_;
  Shard shard_;
  ParameterList parameters_;
  Schedules schedules_;
  GraphRunner runner_;
  Grant least_{0, 0};
  const Claim* feeds_;
  const Claim* batches_on_gpu_ = nullptr;
  const Claim* cache_;
  std::optional<NetworkClaim> network_;
};

}  // namespace tilewise
