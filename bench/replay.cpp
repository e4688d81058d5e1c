// Runs a network on one core, as it is planned for many, and replays its tasks on simulated
// workers.
//
// A task takes the time that it took alone, so memory bandwidth and the caches that workers would
// share are not modelled. The output is computed and dropped.
//
// usage: replay MODEL IMAGE WORKERS BUDGET_MIB

#include <deque>
#include <iostream>
#include <queue>
#include <set>
#include <unordered_map>

#include "api/state.hpp"
#include "base/stopwatch.hpp"
#include "pipeline/transfer.hpp"
#include "threads/work_recorder.hpp"

namespace tilewise {
namespace {

// What the real task graph takes to add a task, and to hand one to a worker.
constexpr double kSecondsToAdd = 1e-6;
constexpr double kSecondsToDispatch = 1e-6;

// Schedules as TaskGraph does: the oldest ready task goes first, and the caller works only while it
// waits. A loop's items go before all tasks.
class Replay final : public WorkRecorder {
 public:
  explicit Replay(int workers) : idle_workers_(workers - 1) {}

  void add_tasks(std::span<const TaskGraph::Access> accesses, int parts,
                 const std::function<void(int, int)>& body) override {
    resume(kSecondsToAdd);
    const Index number = std::ssize(nodes_);
    Node& node = nodes_.emplace_back(
        timed(parts, [&](Index part, int) { body(static_cast<int>(part), 0); }));
    for (const TaskGraph::Access& access : accesses) {
      auto& uses = uses_[access.buffer];
      std::erase_if(uses, [&](const auto& use) { return nodes_[use.second].parts_left == 0; });
      for (const auto& [other, earlier] : uses) {
        if (earlier == number || !other.conflicts_with(access)) continue;
        nodes_[earlier].successors.push_back(number);
        ++node.inputs_left;
      }
      uses.emplace_back(access, number);
    }
    if (node.inputs_left == 0) ready_.insert(number);
    start_ready(now_);
    caller_ = {};
  }

  void wait_for_all_but(Index newest) override {
    resume();
    wait_until([&] {
      while (oldest_ < std::ssize(nodes_) && nodes_[oldest_].parts_left == 0) ++oldest_;
      return oldest_ >= std::ssize(nodes_) - newest;
    });
  }

  void run_loop(Index count, const LoopBody& body) override {
    resume();
    loop_ = timed(count, body);
    ready_.insert(kLoop);
    wait_until([&] { return loop_.parts_left == 0; });
  }

  std::string report() {
    wait_for_all_but(0);
    return text(R"({{"seconds":{},"work_seconds":{},"serial_seconds":{},"tasks":{}}})", now_,
                work_ + serial_, serial_, nodes_.size());
  }

 private:
  static constexpr Index kLoop = -1;

  struct Node {
    std::vector<double> unstarted;  // The times of its parts, last first.
    Index parts_left = 0;
    int inputs_left = 0;
    std::vector<Index> successors;
  };
  struct Running {
    double end;
    Index node;
    bool is_callers;
    auto operator<=>(const Running&) const = default;
  };

  Node& at(Index number) { return number == kLoop ? loop_ : nodes_[number]; }

  Node timed(Index count, const LoopBody& body) {
    const ScopedThreadLimit alone(1);
    Node node = {.parts_left = count};
    for (Index i = 0; i < count; ++i) {
      const Stopwatch watch;
      body(i, 0);
      work_ += node.unstarted.emplace_back(watch.seconds());
    }
    std::ranges::reverse(node.unstarted);
    return node;
  }

  // Lets the workers go on for as long as the caller has run since the last call.
  void resume(double more = 0) {
    const double seconds = caller_.seconds() + more;
    serial_ += seconds;
    now_ += seconds;
    while (!running_.empty() && running_.top().end <= now_) start_ready(finish_next());
  }

  void wait_until(const std::function<bool()>& is_over) {
    while (!is_over() || caller_is_busy_) {
      start_ready(now_);
      if (!caller_is_busy_ && !ready_.empty()) start_next(now_, caller_is_busy_ = true);
      now_ = finish_next();
    }
    start_ready(now_);
    caller_ = {};
  }

  void start_ready(double time) {
    for (; idle_workers_ > 0 && !ready_.empty(); --idle_workers_) start_next(time, false);
  }

  void start_next(double time, bool is_callers) {
    const Index number = *ready_.begin();
    std::vector<double>& unstarted = at(number).unstarted;
    running_.push({time + kSecondsToDispatch + unstarted.back(), number, is_callers});
    unstarted.pop_back();
    if (unstarted.empty()) ready_.erase(number);
  }

  // Returns the time at which it ends.
  double finish_next() {
    const auto [end, number, is_callers] = running_.top();
    running_.pop();
    if (is_callers) caller_is_busy_ = false;
    if (!is_callers) ++idle_workers_;
    if (--at(number).parts_left > 0) return end;
    for (const Index next : std::exchange(at(number).successors, {})) {
      if (--nodes_[next].inputs_left == 0) ready_.insert(next);
    }
    return end;
  }

  Stopwatch caller_;
  double now_ = 0;
  double work_ = 0;
  double serial_ = 0;
  int idle_workers_;
  bool caller_is_busy_ = false;
  std::deque<Node> nodes_;
  Node loop_;
  Index oldest_ = 0;  // All nodes before it have ended.
  std::unordered_map<const void*, std::vector<std::pair<TaskGraph::Access, Index>>> uses_;
  std::set<Index> ready_;
  std::priority_queue<Running, std::vector<Running>, std::greater<>> running_;
};

void replay(const std::string& model, const std::string& image, int workers, Index memory) {
  const Image result = Model::load(model).infer(
      Image::open(image), {.normalize = Normalization{Normalization::Mode::unit}});
  const Array& array = *result.state().array();
  Replay recorder(workers);
  WorkRecorder::current() = &recorder;
  run_job({.memory = memory, .threads = workers}, [&](Job& job) {
    return plan_transfer(job, array, std::make_shared<NullSink>(default_tile(array.info())), "");
  });
  WorkRecorder::current() = nullptr;
  std::cout << recorder.report() << '\n';
}

}  // namespace
}  // namespace tilewise

int main(int count, char** words) try {
  const std::vector<std::string> given(words + 1, words + count);
  tilewise::replay(given.at(0), given.at(1), std::stoi(given.at(2)),
                   std::stoll(given.at(3)) * tilewise::kMiB);
} catch (const std::exception& error) {
  std::cerr << "replay: " << error.what() << '\n';
  return 1;
}
