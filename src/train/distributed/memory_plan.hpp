#pragma once

#include <cmath>

#include "train/distributed/grid.hpp"
#include "train/models/trainable_model.hpp"
#include "train/setup.hpp"

namespace tilewise {

/// Limits the setup's micro-batch size to what one replica of the grid may get.
void configure_for_grid(const TrainingSetup& setup, const RankGrid& grid);
ClusterConfig::Cache cache_for(const ClusterConfig& config, const RankGrid& grid);

/// Claims one rank's training memory from the job's budget, and reports what each part was granted.
class RankMemoryPlan {
 public:
  /// The setup must be configured for the grid. A null `basis` means `PlanBasis::current`.
  RankMemoryPlan(Job& job, const TrainingSetup& setup, const RankGrid& grid, int rank,
                 const PlanBasis* basis = nullptr);

  GraphRunner& runner() { return runner_; }
  const ParameterList& parameters() const { return parameters_; }
  const MemoryLimit& min_memory() const { return min_memory_; }

  // Call the functions below only after `Budget::resolve` has divided the memory.
  MemoryLimit granted() const { return network_->granted(); }
  Index unused_by(const Schedule& schedule) const { return network_->unused_by(schedule); }
  Index cache_bytes() const { return cache_->granted; }
  Resources reader_resources() const;
  std::optional<Loader::GpuMemory> gpu_memory(const BatchProducer& producer) const;

  /// The seconds that the largest micro-batch takes if halos are exchanged, and if they are
  /// recomputed. A strategy that does not fit in memory takes infinitely long.
  struct StrategyTimes {
    bool prefers_exchange() const;

    double with_halo_exchange = HUGE_VAL;
    double with_recompute = HUGE_VAL;
  };
  StrategyTimes strategy_times(const BatchProducer& producer);

 private:
  MemoryLimit min_memory_for(const BatchProducer& producer, const GraphWork& work) const;
  void claim_network();

  Job& job_;
  const TrainingSetup& setup_;
  Shard shard_;
  ParameterList parameters_;
  Schedules schedules_;
  GraphRunner runner_;
  MemoryLimit min_memory_{0, 0};
  const Claim* micro_batches_;
  const Claim* batches_on_gpu_ = nullptr;
  const Claim* cache_;
  std::optional<NetworkClaim> network_;
};

}  // namespace tilewise
