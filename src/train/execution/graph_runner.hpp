#pragma once

#include "model/lower.hpp"
#include "runtime/active_regions.hpp"
#include "runtime/session.hpp"

namespace tilewise {

/// A `Mask` that owns its rows.
class OwnedMask {
 public:
  /// Selects the non-zero cells of a uint8 plane, dilated by `margin` cells. Each cell is a square
  /// of `cell` image pixels.
  OwnedMask(const View& plane, Index cell, Index margin);

  Mask mask() const { return {cell_, extent_, rows_}; }

 private:
  Index cell_;
  Extent extent_;
  Mask::Rows rows_;
};

inline std::optional<Mask> mask_of(const std::optional<OwnedMask>& cells) {
  return cells ? std::optional(cells->mask()) : std::nullopt;
}

/// The planner's inputs, apart from the graph and the job's resources. Checkpoints store them.
struct PlanBasis {
  /// Returns these inputs for this machine, as it is now.
  static PlanBasis current(Job& job, const Device& device);

  MemoryLimit memory;
  Index scratch_bytes = 0;
  TimingCache::Table rates;    ///< See `Rates`.
  TimingCache::Table factors;  ///< Each algorithm's measured time over its modelled time.
};

/// The part of a graph that a rank computes. See `OutputRequest`.
struct RankShard {
  Shard shard;
  bool exchanges_halos = false;
};

/// Describes one run of a graph, for planning it.
struct GraphWork {
  const Graph& graph;
  int batch = 1;
  std::vector<int> known;  ///< The nodes whose values the run will be given.
  bool masked = false;
  RankShard rank_shard;

  OutputRequest output_request() const;
};

/// A cache of schedules, so that a training step is planned only if its shapes are new.
using Schedules = std::map<std::string, Schedule>;

/// The batch statistics of a batch norm in training mode.
struct BatchMoments {
  ParamProvenance::RunningStats running;
  std::vector<float> mean;
  std::vector<float> variance;  ///< Unbiased.
};

/// Opens a Session for each graph of a job, one at a time, and reuses their schedules.
class GraphRunner {
 public:
  /// `load` is the work to read a pixel of an input.
  GraphRunner(Job& job, Schedules& schedules, const WorkEstimate& load,
              Precision precision = Precision::fp32);

  PlanBasis& basis() { return basis_; }
  /// Returns the peak memory of the activations, over all runs so far.
  Index peak_activation_bytes() const { return peak_activation_bytes_; }
  Device& device() const { return *device_; }
  MemoryLimit min_memory_for(const GraphWork& work) const;
  /// The result is valid until the next call.
  const Schedule& schedule_for(const GraphWork& work);
  /// Asks the job's budget for this much memory, and as much more as there is.
  NetworkClaim claim(const MemoryLimit& least) const;

  using OnReduced = std::function<void(const Session&, int node)>;
  /// Runs the graph. Each input that `run` leaves out is filled with the weights of a mean over the
  /// mask: 1 / (its pixel count) inside, and 0 outside. The graph must outlive the result, which
  /// holds all of the schedule's memory.
  std::unique_ptr<Session> run(const Graph& graph, int batch, RunInputs run, const TakeRows& take,
                               const RankShard& rank_shard = {}, const OnReduced& on_reduced = {});

 private:
  PlanRequest request_for(const GraphWork& work) const;

  Job& job_;
  Schedules& schedules_;
  WorkEstimate load_;
  Precision precision_;
  std::unique_ptr<Device> device_;
  PlanBasis basis_;
  Index peak_activation_bytes_ = 0;
};

/// Lowers the model's first output to a graph that can be differentiated. Its `results` are the
/// whole-image statistics that the backward pass needs, and those of the batch norms.
Graph trace(const ModelFile& model, const ArrayInfo& input, const TrainingMode& training_mode);
/// Fails if a batch norm in training mode would see only one value for each channel.
void check_batch_norms(const Graph& graph, int batch, std::string_view remedy);
/// Returns the batch statistics of a finished run.
std::vector<BatchMoments> moments_of(const Graph& graph, const Session& session, int batch,
                                     const std::optional<Mask>& mask);

}  // namespace tilewise
