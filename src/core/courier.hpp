#pragma once

#include <exception>

#include "core/conveyor.hpp"
#include "core/group.hpp"

namespace tilewise {

/// Makes a group's calls on a thread of its own, in order, while its owner computes.
class Courier {
 public:
  explicit Courier(Group& group) : group_(group), conveyor_(1) {}
  Courier(const Courier&) = delete;
  /// After a failure, the peers may never answer the call in hand.
  ~Courier() {
    if (std::uncaught_exceptions() > 0) group_.abandon();
  }

  /// Returns the errand's number, from 1.
  Index push(std::function<void()> errand) {
    conveyor_.push(std::move(errand));
    return ++count_;
  }
  /// Waits for that one and all before it, or throws the error of one.
  void wait_for(Index number) { conveyor_.wait(count_ - number); }
  void wait() { wait_for(count_); }

 private:
  Group& group_;
  Conveyor conveyor_;
  Index count_ = 0;
};

}  // namespace tilewise
