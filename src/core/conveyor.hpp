#pragma once

#include <condition_variable>
#include <deque>
#include <exception>
#include <mutex>

#include "core/thread_pool.hpp"

namespace tilewise {

/// Does chores in order, beside its owner, with a team of threads. After one fails, it does no
/// more.
class Conveyor {
 public:
  explicit Conveyor(int threads);
  Conveyor(const Conveyor&) = delete;
  /// Waits for the chore in hand, and drops the others.
  ~Conveyor();

  void push(std::function<void()> chore);
  /// Waits until at most this many are unfinished, or throws the error of one.
  void wait(Index unfinished);

 private:
  void serve(int threads);

  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<std::function<void()>> chores_;  // The first is in hand.
  std::exception_ptr error_;
  bool closing_ = false;
  std::thread thread_;
};

}  // namespace tilewise
