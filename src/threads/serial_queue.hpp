#pragma once

#include <memory>

#include "threads/thread_pool.hpp"

namespace tilewise {

/// Runs tasks in order on a background thread, whose parallel loops take at most `threads` threads.
/// After one task fails, it runs no more. In a forked child it can only be destroyed.
class SerialQueue {
 public:
  explicit SerialQueue(int threads);
  SerialQueue(const SerialQueue&) = delete;
  /// Waits for the running task, and drops the others.
  ~SerialQueue();

  void push(std::function<void()> task);
  Index unfinished() const;
  /// Waits until at most this many tasks are unfinished, or throws the error of one.
  void wait(Index unfinished);

 private:
  struct State;
  State& state() const;

  std::unique_ptr<State> state_;
};

}  // namespace tilewise
