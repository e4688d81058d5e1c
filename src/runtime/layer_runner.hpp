#pragma once

#include "pipeline/job.hpp"
#include "plan/schedule.hpp"
#include "runtime/ring_buffer.hpp"

namespace tilewise {

/// Holds a schedule's kernels and the values of its global nodes, and turns each step of a layer (a
/// few rows) into tasks of a TaskGraph. Those refer to it, so it must outlive them.
class LayerRunner {
 public:
  /// Prepares the weights, or shares those of `twin`, which has the same schedule. The other
  /// arguments must outlive it.
  LayerRunner(Job& job, Device& device, const Graph& graph, const Schedule& schedule, int batch,
              TaskGraph& tasks, const LayerRunner* twin);

  /// Gives each thread `bytes_each` for the ring buffers inside Groups.
  void set_private_memory(std::byte* memory, Index bytes_each);
  /// Adds the tasks that compute or reduce a box of a pass's task. `rings` are by task.
  void add_step(const Pass& pass, int task, const Box& box, std::span<const RingBuffer> rings);

  // The functions below need all earlier tasks to have ended, and leave none running.

  View global_view(int node) const;
  /// Computes a global node whose inputs are all global. A reduction must then be finished.
  void compute_global(int node);
  void restart_reduction(int node);
  void finish_reduction(int node);
  PartialSums partial_sums(int node) const { return layers_[node].front().kernel->partial_sums(); }

 private:
  struct Prepared {
    const AlgorithmInfo& info;
    std::shared_ptr<Kernel> kernel;
    Index boxes = 0;   // For a reduction: how many it has been given.
    Index pixels = 0;  // The pixels of those since it was last flushed.
  };
  // One tile of a call, with the views that its tasks use.
  struct Tile {
    const Task* task;
    Box box;
    Interval samples;
    std::vector<View> inputs;
    View output;
    int slot = 0;
  };

  size_t number_of(int node, Algorithm algorithm) const;
  void add_tile(Tile tile, const MicroBatch& call, std::vector<TaskGraph::Access>& accesses);
  void run_tile(const Tile& tile, const Kernel& kernel, KernelCall call, int worker) const;
  void run_layer(const Task& layer, const Kernel& kernel, const Box& box, std::span<View> inputs,
                 Interval samples, KernelCall call) const;

  Job& job_;
  Device& device_;
  const Graph& graph_;
  int batch_;
  int workers_;
  TaskGraph& tasks_;
  std::vector<std::vector<Prepared>> layers_;        // By node.
  std::vector<std::shared_ptr<std::byte>> globals_;  // By node.
  std::shared_ptr<std::byte> workspace_;
  Index workspace_each_;
  std::byte* private_memory_ = nullptr;
  Index private_each_ = 0;
  Task global_task_;
};

}  // namespace tilewise
