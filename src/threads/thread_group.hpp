#pragma once

#include <utility>
#include <vector>

#include "threads/thread_pool.hpp"

namespace tilewise {

/// Threads that stop together. As the last member of its owner, it also stops them if the owner's
/// constructor throws.
class ThreadGroup {
 public:
  explicit ThreadGroup(std::function<void()> request_stop)
      : request_stop_(std::move(request_stop)) {}
  ThreadGroup(const ThreadGroup&) = delete;
  ~ThreadGroup() { stop_and_join(); }

  void start(std::function<void()> body) {
    // Destroying a thread that is not joined would end the process.
    threads_.reserve(threads_.size() + 1);
    threads_.push_back(start_thread(std::move(body)));
  }

  void stop_and_join() {
    if (threads_.empty()) return;
    request_stop_();
    for (std::thread& thread : std::exchange(threads_, {})) thread.join();
  }

 private:
  std::function<void()> request_stop_;
  std::vector<std::thread> threads_;
};

}  // namespace tilewise
