#pragma once

#include <utility>
#include <vector>

#include "core/thread_pool.hpp"

namespace tilewise {

/// Threads that end together. As the last member of its owner, it also ends them if the owner's
/// constructor throws.
class Threads {
 public:
  explicit Threads(std::function<void()> ask_to_end) : ask_to_end_(std::move(ask_to_end)) {}
  Threads(const Threads&) = delete;
  ~Threads() { end(); }

  void start(std::function<void()> body) {
    threads_.reserve(threads_.size() + 1);  // A thread that cannot be kept ends the process.
    threads_.push_back(start_thread(std::move(body)));
  }

  /// Asks them, and waits.
  void end() {
    if (threads_.empty()) return;
    ask_to_end_();
    for (std::thread& thread : std::exchange(threads_, {})) thread.join();
  }

 private:
  std::function<void()> ask_to_end_;
  std::vector<std::thread> threads_;
};

}  // namespace tilewise
