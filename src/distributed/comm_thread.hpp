#pragma once

#include <exception>

#include "distributed/process_group.hpp"
#include "threads/serial_queue.hpp"

namespace tilewise {

/// Makes a group's communication calls on a thread of its own, in order, while its owner computes.
class CommThread {
 public:
  explicit CommThread(ProcessGroup& group) : group_(group), serial_queue_(1) {}
  CommThread(const CommThread&) = delete;
  /// After a failure, the peers may never answer the pending call, so the group is aborted.
  ~CommThread() {
    if (std::uncaught_exceptions() > 0) group_.abort();
  }

  /// Returns the task's number, from 1.
  Index push(std::function<void()> task) {
    serial_queue_.push(std::move(task));
    return ++count_;
  }
  /// Waits for that task and all before it, and rethrows any task's error.
  void wait_for(Index number) { serial_queue_.wait(count_ - number); }
  void wait() { wait_for(count_); }

 private:
  ProcessGroup& group_;
  SerialQueue serial_queue_;
  Index count_ = 0;
};

}  // namespace tilewise
