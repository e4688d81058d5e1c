#pragma once

namespace tilewise {

/// Holds the process-wide mutex that guards state shared between runs. `fork` waits for it, so a
/// child never inherits it locked. Hold it briefly, and take no other lock meanwhile.
class ProcessLock {
 public:
  ProcessLock();
  ProcessLock(const ProcessLock&) = delete;
  ~ProcessLock();
};

}  // namespace tilewise
