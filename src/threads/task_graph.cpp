#include "threads/task_graph.hpp"

#include <unistd.h>

#include <atomic>
#include <condition_variable>
#include <deque>
#include <mutex>
#include <unordered_map>
#include <utility>

#include "base/error.hpp"
#include "threads/thread_pool.hpp"
#include "threads/work_recorder.hpp"

namespace tilewise {
namespace {

// The caller runs this far ahead of the threads, which lets them take tasks out of order.
constexpr Index kPendingPerThread = 48;

// While other tasks run, one of them will soon make more ready, so threads spin for longer.
template <class Ready>
bool spin_for_a_task(Ready ready) {
  constexpr int kSpins = 8;
  for (int i = 0; i < kSpins; ++i) {
    if (spin_until(ready)) return true;
  }
  return false;
}

}  // namespace

// One mutex guards all of it. A node stands for one call of `add`, and is known by its number.
class TaskGraph::State : public std::enable_shared_from_this<State> {
 public:
  State(int threads, Index first) : first_(first) {
    for (int worker = threads - 1; worker > 0; --worker) idle_workers_.push_back(worker);
  }

  bool is_inherited() const { return process_ != getpid(); }
  bool is_idle() const { return nodes_.empty(); }

  void add(std::span<const Access> accesses, int parts, std::function<void(int, int)> body,
           int threads) {
    if (threads > pool_threads_) grow_pool((pool_threads_ = threads) - 1);
    std::unique_lock lock = spin_lock(mutex_);
    max_helpers_ = threads - 1;
    const Index number = first_ + std::ssize(nodes_);
    Node& node = nodes_.emplace_back(Node{std::move(body), parts, parts});
    // A node that is linked only in part is skipped, as are all after an error.
    try {
      link(number, node, accesses);
    } catch (...) {
      if (!error_) error_ = std::current_exception();
    }
    if (node.inputs_left == 0) make_ready(node, number);
    call_helpers(1);
  }

  // Returns the first error of any task, once all have ended or been skipped.
  std::exception_ptr wait_for(Index count) {
    std::unique_lock lock = spin_lock(mutex_);
    const auto is_over = [&] { return error_ ? nodes_.empty() : first_ >= count; };
    while (!is_over()) {
      if (ready_ > 0) {
        run_next(lock, 0);
        continue;
      }
      const Index seen = changes_;
      lock.unlock();
      const bool has_changed = spin_for_a_task([&] { return changes_ != seen; });
      lock = spin_lock(mutex_);
      if (!has_changed) changed_.wait(lock, [&] { return changes_ != seen; });
    }
    if (nodes_.empty()) uses_.clear();
    call_helpers(0);
    return std::exchange(error_, nullptr);
  }

  void skip_the_rest() noexcept {
    const std::lock_guard lock(mutex_);
    is_cancelled_ = true;
  }
  void resume() noexcept {
    const std::lock_guard lock(mutex_);
    is_cancelled_ = false;
  }

 private:
  struct Node {
    std::function<void(int, int)> body;
    int parts = 1;
    int parts_left = 1;  // These have not ended.
    int parts_begun = 0;
    int inputs_left = 0;
    std::vector<Index> successors;

    bool is_ready() const { return inputs_left == 0 && parts_begun < parts; }
  };
  struct Use {
    Access access;
    Index node;
  };

  Node& at(Index number) { return nodes_[number - first_]; }
  bool is_done(Index number) { return number < first_ || at(number).parts_left == 0; }

  void link(Index number, Node& node, std::span<const Access> accesses) {
    for (const Access& access : accesses) {
      std::vector<Use>& uses = uses_[access.buffer];
      std::erase_if(uses, [&](const Use& use) { return is_done(use.node); });
      for (const Use& use : uses) {
        if (use.node == number || !use.access.conflicts_with(access)) continue;
        std::vector<Index>& successors = at(use.node).successors;
        if (!successors.empty() && successors.back() == number) continue;
        successors.push_back(number);
        ++node.inputs_left;
      }
      uses.push_back({access, number});
    }
  }

  void make_ready(const Node& node, Index number) {
    oldest_ready_ = ready_ == 0 ? number : std::min(oldest_ready_, number);
    ready_ += node.parts;
  }

  void run_next(std::unique_lock<std::mutex>& lock, int worker) {
    while (oldest_ready_ < first_ || !at(oldest_ready_).is_ready()) ++oldest_ready_;
    Node& node = at(oldest_ready_);
    const int part = node.parts_begun++;
    --ready_;
    if (!error_ && !is_cancelled_) {
      lock.unlock();
      std::exception_ptr thrown;
      try {
        const ScopedThreadLimit alone(1);
        node.body(part, worker);
      } catch (...) {
        thrown = std::current_exception();
      }
      lock = spin_lock(mutex_);
      if (!error_) error_ = std::move(thrown);
    }
    if (--node.parts_left > 0) return;
    for (const Index next : node.successors) {
      if (--at(next).inputs_left == 0) make_ready(at(next), next);
    }
    for (; !nodes_.empty() && nodes_.front().parts_left == 0; ++first_) nodes_.pop_front();
    ++changes_;
    changed_.notify_one();
    call_helpers(1);
  }

  // Asks the pool for a thread for each ready task, but for those that the calling thread will
  // take.
  void call_helpers(int taken) noexcept try {
    for (; helpers_ < max_helpers_ && idle_helpers_ < ready_ - taken; ++helpers_, ++idle_helpers_)
      post([self = shared_from_this()] { self->help(); });
  } catch (...) {
    return;  // Memory is short, and the threads that are at work will take the tasks.
  }

  // A thread leaves once no task is ready, and either the pool needs it or it has spun for a while.
  void help() {
    std::unique_lock lock = spin_lock(mutex_);
    const int worker = idle_workers_.back();
    idle_workers_.pop_back();
    for (bool stays = true; stays && helpers_ <= max_helpers_;) {
      if (ready_ > 0) {
        --idle_helpers_;
        run_next(lock, worker);
        ++idle_helpers_;
        continue;
      }
      const bool is_busy = !nodes_.empty();
      lock.unlock();
      const auto is_needed = [&] { return ready_ > 0 || pool_has_work(); };
      stays = (is_busy ? spin_for_a_task(is_needed) : spin_until(is_needed)) && !pool_has_work();
      lock = spin_lock(mutex_);
      stays = stays || ready_ > 0;
    }
    idle_workers_.push_back(worker);
    --helpers_;
    --idle_helpers_;
  }

  const pid_t process_ = getpid();
  int pool_threads_ = 1;  // Only the caller uses it.
  std::mutex mutex_;
  std::condition_variable changed_;
  std::atomic<Index> changes_ = 0;  // It counts the nodes that have ended.

  std::deque<Node> nodes_;  // The first is the oldest that has not ended.
  Index first_;
  std::unordered_map<const void*, std::vector<Use>> uses_;
  std::atomic<Index> ready_ = 0;  // The tasks that can begin.
  Index oldest_ready_ = 0;        // No node before it is ready.
  std::exception_ptr error_;
  bool is_cancelled_ = false;

  int max_helpers_ = 0;
  int helpers_ = 0;
  int idle_helpers_ = 0;
  std::vector<int> idle_workers_;
};

TaskGraph::TaskGraph(int threads)
    : threads_(threads), state_(std::make_shared<State>(threads, 0)) {}

TaskGraph::~TaskGraph() { cancel(); }

// A forked child has none of the threads, and may find the mutex locked.
TaskGraph::State& TaskGraph::state() {
  if (!state_->is_inherited()) return *state_;
  if (!state_->is_idle())
    throw UsageError("this run began before the process forked")
        .with_hint("begin it again in the child");
  return *(state_ = std::make_shared<State>(threads_, size_));
}

void TaskGraph::add(std::span<const Access> accesses, int parts,
                    std::function<void(int, int)> body) {
  if (threads_ == 1) {
    for (int part = 0; part < parts; ++part) body(part, 0);
    return;
  }
  if (size_ % kPendingPerThread == 0) wait_for(size_ - kPendingPerThread * threads_);
  if (WorkRecorder* recorder = WorkRecorder::current()) {
    recorder->add_tasks(accesses, parts, body);
  } else {
    state().add(accesses, parts, std::move(body), ScopedThreadLimit::limit(threads_));
  }
  ++size_;
}

void TaskGraph::wait_for(Index count) {
  if (threads_ == 1) return;
  if (WorkRecorder* recorder = WorkRecorder::current())
    return recorder->wait_for_all_but(size_ - count);
  if (const std::exception_ptr error = state().wait_for(count)) std::rethrow_exception(error);
}

void TaskGraph::cancel() noexcept {
  if (threads_ == 1 || state_->is_inherited() || WorkRecorder::current() != nullptr) return;
  state_->skip_the_rest();
  state_->wait_for(size_);
  state_->resume();
}

}  // namespace tilewise
