#pragma once

namespace tilewise {

/// Guards the little that is shared between runs. A fork waits for it, so a child never finds it
/// taken by a thread that the child lacks. Hold it briefly, and take no other lock meanwhile.
class ProcessLock {
 public:
  ProcessLock();
  ProcessLock(const ProcessLock&) = delete;
  ~ProcessLock();
};

}  // namespace tilewise
