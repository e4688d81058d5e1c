#pragma once

#include <chrono>

namespace tilewise {

class Stopwatch {
 public:
  /// Returns the time since construction.
  double seconds() const { return std::chrono::duration<double>(Clock::now() - began_).count(); }

 private:
  using Clock = std::chrono::steady_clock;
  Clock::time_point began_ = Clock::now();
};

}  // namespace tilewise
