#pragma once

#include <functional>
#include <memory>
#include <span>

#include "base/box.hpp"

namespace tilewise {

/// Runs tasks on the thread pool, with the result that running them in order would give. As with
/// OpenMP's `depend` clause, a task states what it reads and writes, and waits only for the earlier
/// tasks that conflict with that. Of the tasks that are ready, the oldest goes first.
///
/// One thread adds tasks and waits for them, and it runs some itself while it waits. The others go
/// on while it does other work. After a task throws, the rest are skipped, and the next wait
/// throws.
class TaskGraph {
 public:
  /// `worker` is below the thread count, and no two calls that overlap in time share it. A parallel
  /// loop within a task runs on its thread alone.
  using Body = std::function<void(int worker)>;

  /// A region of a buffer. Two conflict if they overlap, and one of them is written.
  struct Access {
    bool conflicts_with(const Access& other) const {
      return (writes || other.writes) && !intersect(box, other.box).empty() &&
             !intersect(samples, other.samples).empty();
    }

    const void* buffer = nullptr;
    Box box;
    Interval samples;  ///< Indices along the batch axis.
    bool writes = false;
  };

  /// With one thread, each task runs as it is added.
  explicit TaskGraph(int threads);
  TaskGraph(const TaskGraph&) = delete;
  ~TaskGraph();

  /// Adds `parts` tasks that have the same accesses, and do not wait for each other. If many tasks
  /// are unfinished, it first waits for the oldest.
  void add(std::span<const Access> accesses, int parts,
           std::function<void(int part, int worker)> body);
  void add(std::span<const Access> accesses, Body body) {
    add(accesses, 1, [run = std::move(body)](int, int worker) { run(worker); });
  }

  /// Returns how many times `add` has been called.
  Index size() const { return size_; }
  /// Waits for the tasks of the first `count` calls of `add`.
  void wait_for(Index count);
  void wait() { wait_for(size_); }
  /// Drops the tasks that have not begun, and waits for the others. Their errors are ignored.
  void cancel() noexcept;

 private:
  class State;
  State& state();

  int threads_;
  Index size_ = 0;
  std::shared_ptr<State> state_;  // The pool's threads share it, as they may arrive late.
};

}  // namespace tilewise
