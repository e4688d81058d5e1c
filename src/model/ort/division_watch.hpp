#pragma once

#include "base/box.hpp"

namespace tilewise {

/// ONNX Runtime does not check its integer divisors, and on x86 a bad one ends the process. While
/// one of these lives, such a division gives 0 and is counted. A Python's signals are not ours to
/// take, so this is only for a program of our own.
class DivisionWatch {
 public:
  DivisionWatch();
  DivisionWatch(const DivisionWatch&) = delete;
  ~DivisionWatch();

  /// On this thread, or on one that has no watch, and so may have worked for this one.
  bool saw_a_fault() const;

 private:
  Index faults_before_;
};

}  // namespace tilewise
