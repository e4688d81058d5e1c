#pragma once

#include "array/array.hpp"
#include "pipeline/job.hpp"
#include "plan/explain.hpp"
#include "runtime/active_regions.hpp"
#include "runtime/process_groups.hpp"

namespace tilewise {

class Executor;
class PlannerCache;

/// A network's priority when a budget's spare memory is divided. Wider strips save far more time
/// than a larger tile cache does.
inline constexpr int kNetworkWeight = 8;
/// With a tissue mask, strips are no wider than this, as narrow ones skip more of the background.
inline constexpr Index kWidestTissueStrip = 2048;

/// Returns a request with the job's resources, rates and timings.
PlanRequest request_for(Job& job, const Device& device, OutputRequest wanted);

/// A network's share of its job's budgets: that of its device, and that of the host if they differ.
class NetworkClaim {
 public:
  /// `wanted` gives the most useful memory. It may run the planner, so it is not called if the job
  /// cannot fit. The host's share is at least `min_host_bytes`.
  NetworkClaim(Job& job, Device& device, const MemoryLimit& minimum,
               const std::function<MemoryLimit()>& wanted, Index min_host_bytes = 0);

  /// Call it once the budgets are resolved.
  MemoryLimit granted() const {
    return {own_->granted, host_ != nullptr ? host_->granted : kUnlimited};
  }
  /// Returns what a schedule leaves of the host's share.
  Index unused_by(const Schedule& schedule) const {
    return host_ != nullptr ? host_->granted - schedule.host_bytes : own_->granted - schedule.bytes;
  }

 private:
  const Claim* own_;
  const Claim* host_ = nullptr;
};

/// The values of global nodes, by node index.
using GlobalValues = std::map<int, std::vector<float>>;

/// What one run of a graph reads.
struct RunInputs {
  /// For each of the graph's inputs, a started float32 reader of any box for each sample.
  std::vector<std::vector<Reader*>> inputs;
  GlobalValues known;                        ///< The values that the run was planned with.
  std::function<void(int node)> on_reduced;  ///< Called as soon as a reduction is complete.
  ProcessGroups groups;
  std::optional<Mask> mask;
  bool is_whole_image = false;  ///< If so, the run reports its progress and its strips.
};

/// Some pixels of one of a graph's outputs.
struct OutputRows {
  int output = 0;
  View pixels;  ///< They are in host memory, for all samples, and valid only until more are made.
};
using TakeRows = std::function<void(const OutputRows&)>;

/// Plans a graph and runs it. Inference, training and the server reach the planner and the executor
/// only through this class. Its use follows the phases of a job:
///
///     Session session(job, device, graph, request_for(job, device, wanted));
///     session.claim();            // While the job is planned.
///     session.run(inputs, take);  // Once its budget is resolved, and as often as needed.
class Session {
 public:
  /// The job, the device and the graph must outlive the session.
  /// With a `cache`, which must outlive it, it reuses the plans of earlier sessions.
  Session(Job& job, Device& device, const Graph& graph, PlanRequest request,
          PlannerCache* cache = nullptr);
  /// Makes a session that only runs, by a schedule that an earlier one planned for the same work.
  Session(Job& job, Device& device, const Graph& graph, const Schedule& schedule, int batch);
  Session(const Session&) = delete;
  ~Session();

  MemoryLimit min_memory() const;
  /// Returns the fastest schedule within a limit. It lives as long as the session.
  const Schedule& plan(const MemoryLimit& limit) const;

  /// Claims the least memory that the graph runs in, and as much more as makes it faster.
  /// If the claim is to be shared, `wanted` gives that maximum.
  void claim(Index min_host_bytes = 0, const std::function<MemoryLimit()>& wanted = {});
  /// Uses the memory of another session. Only one of the two may be run.
  void share_claim(const Session& other) { claim_ = other.claim_; }

  // Call the functions below once the job's budget is resolved.

  MemoryLimit granted() const { return claim_->granted(); }
  const Schedule& schedule() const { return schedule_ != nullptr ? *schedule_ : plan(granted()); }
  /// Takes another of its plans than the one for all of the granted memory.
  void use(const Schedule& schedule) { schedule_ = &schedule; }
  /// Adds the cost of `runs` runs to a report, and returns their entry.
  NetworkReport& describe(double runs, PlanReport& report) const;
  /// Times the layers, stores the timings that were not known, and returns their number.
  Index tune() const;

  /// Frees the planner's own memory, which the budget does not hold beside a run. `prepare` calls
  /// it.
  void end_planning() const;
  /// Allocates, and prepares the weights. Otherwise the first run does that.
  void prepare();
  /// Returns a prepared session that shares this one's weights, and that another thread can run at
  /// the same time. It takes `twin_bytes` more.
  std::unique_ptr<Session> make_twin();
  Index twin_bytes(const Schedule& schedule) const;
  /// Runs the graph, and gives its outputs to `take`, or only their pixels within `part`.
  void run(RunInputs inputs, const TakeRows& take, const std::optional<Box>& part = {});

  /// Begins a run whose one output is then pulled with `read`. The readers must outlive the
  /// session.
  void start(RunInputs inputs);
  /// Returns the boxes in which the output is computed, in their order.
  std::vector<Box> strips() const;
  ThreadSplit thread_split() const { return schedule().passes.back().thread_split; }
  /// Computes a box, and converts it to the view's type. Boxes must go down one strip after
  /// another.
  void read(const View& out);

  /// Returns the values of a complete global node, for each of its samples in turn.
  std::vector<float> values_of(int node) const;
  /// Returns the same values in place, if they are on the host, and else copied to `room`.
  std::span<const float> values_of(int node, std::vector<float>& room) const;

 private:
  Job& job_;
  Device& device_;
  const Graph& graph_;
  int batch_;
  PlannerCache* cache_ = nullptr;
  std::shared_ptr<Planner> planner_;
  const Schedule* schedule_ = nullptr;
  std::optional<NetworkClaim> claim_;
  std::unique_ptr<Executor> executor_;

  // The state of `read`.
  std::vector<Box> strips_;
  Index strip_ = -1;
  std::optional<OutputRows> rows_;  // The next read may need the rest of these.
};

}  // namespace tilewise
