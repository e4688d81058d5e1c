#pragma once

#include <deque>

#include "base/grid.hpp"
#include "plan/steps.hpp"
#include "runtime/checkpoint_store.hpp"
#include "runtime/halo_exchange.hpp"
#include "runtime/layer_runner.hpp"
#include "runtime/session.hpp"
#include "runtime/staging.hpp"

namespace tilewise {

/// Runs a schedule on a device, lazily: each call computes only what it needs. Code outside
/// runtime/ uses it through a Session.
class Executor {
 public:
  /// Prepares the weights, or shares those of `twin`, which has the same schedule. The other
  /// arguments must outlive the executor.
  Executor(Job& job, Device& device, const Graph& graph, const Schedule& schedule, int batch = 1,
           const Executor* twin = nullptr);
  Executor(const Executor&) = delete;
  ~Executor() { stop(); }

  /// Runs all passes but the last. Call it again for other inputs.
  void start(RunInputs run);

  /// Makes `next` give a strip of the last pass, or just a part of it.
  void begin_strip(Index strip, const std::optional<Box>& part = {});

  /// Returns the strip's next rows of an output, or nothing after its last. What a mask leaves out
  /// is 0 or is skipped.
  std::optional<OutputRows> next();

  /// Call it after `start`. Runs the last pass, or a part of it, and the global nodes that follow
  /// it.
  void finish(const TakeRows& take, const std::optional<Box>& part = {});
  /// Returns the values of a complete global node, for each of its samples in turn.
  std::vector<float> values_of(int node) const;
  /// Returns the same values in place, if they are on the host, and else copied to `room`.
  std::span<const float> values_of(int node, std::vector<float>& room) const;

  /// Ends all tasks and all reading ahead as it goes out of scope, so that the readers may go too.
  class StopGuard {
   public:
    explicit StopGuard(Executor& executor) : executor_(executor) {}
    StopGuard(const StopGuard&) = delete;
    ~StopGuard() { executor_.stop(); }

   private:
    Executor& executor_;
  };

  struct NodeCounters {
    Index rows = 0;
    Index pixels = 0;
  };
  /// What each node has computed so far, for one sample. Of a Group, only the last layer counts.
  const std::vector<NodeCounters>& work() const { return work_; }

 private:
  const Pass& pass() const { return schedule_.passes[pass_]; }
  bool is_on_host() const { return device_.memory_space() == MemorySpace::host; }
  void stop() noexcept;
  bool every_pool_has_pixels(const Mask& mask) const;
  void begin_pass(int number);
  void begin_sweep(const std::vector<Box>& wanted);
  void sweep_strips(const TakeRows& take, const std::optional<Box>& part);

  void finish_reduction(int node);
  void compute_globals(std::span<const int> nodes);
  void report_progress(const TaskStep& step);
  void run(const TaskStep& step);
  View stage(int task, const Box& box, Staging& staging);
  void upload(int task, const View& out);
  void download(int task, const Box& box);
  bool has_output_ready() const;
  std::optional<OutputRows> take_output();
  void add_transfer(int task, const View& pixels);
  Grid load_pieces(int input, const Box& box) const;
  void read_input(int input, const View& staging) const;
  View source_of(const Task& task, const Box& box) const;

  View staged_shape(int task, const Box& box) const;

  Job& job_;
  Device& device_;
  const Graph& graph_;
  const Schedule& schedule_;
  int batch_;
  std::vector<NodeCounters> work_;
  TaskGraph tasks_;
  LayerRunner layers_;
  CheckpointStore checkpoints_;
  std::optional<HaloExchange> halos_;
  RunInputs run_;
  std::optional<Mask> swept_;  // If set, everything outside this mask is skipped.
  Mask::Rows swept_rows_;

  // The current pass. Here and below, the vectors are by task.
  int pass_ = 0;
  std::shared_ptr<std::byte> ring_memory_;
  Index ring_capacity_ = 0;
  std::vector<Staging> staging_;
  std::vector<Staging> loads_ahead_;  // Not by task.
  std::optional<ActiveRegions> active_regions_;
  std::vector<std::optional<ResampledMask>> masks_;

  // The current strip, and the sweep over one part of it.
  Index strip_ = 0;
  std::deque<std::vector<Box>> parts_;
  std::vector<Box> boxes_;
  std::vector<RingBuffer> rings_;
  std::optional<StepIterator> steps_;
  Index pixels_left_ = 0;  // The pixels that the final tasks have left.
  // Rows of a final task that the queue is copying to a slot, oldest first.
  struct PendingDownload {
    int task;
    View slot;
    Device::Event arrived;
    Index tasks;  // How many tasks of `tasks_` must end first.
  };
  std::deque<PendingDownload> downloads_;
  std::optional<ReadAhead> ahead_;
};

}  // namespace tilewise
