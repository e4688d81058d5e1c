#pragma once

#include <memory>

#include "core/thread_pool.hpp"

namespace tilewise {

/// Does chores in order, beside its owner, with a team of threads. After one fails, it does no
/// more. In a forked child it can only be destroyed.
class Conveyor {
 public:
  explicit Conveyor(int threads);
  Conveyor(const Conveyor&) = delete;
  /// Waits for the chore in hand, and drops the others.
  ~Conveyor();

  void push(std::function<void()> chore);
  Index unfinished() const;
  /// Waits until at most this many are unfinished, or throws the error of one.
  void wait(Index unfinished);

 private:
  struct State;
  State& state() const;

  std::unique_ptr<State> state_;
};

}  // namespace tilewise
