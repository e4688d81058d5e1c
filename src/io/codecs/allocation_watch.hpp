#pragma once

#include <cerrno>

// When an allocation fails, C libraries call the file damaged, or go on without the tag that they
// had no room for. Only errno tells the truth, if it was 0 before the call.

namespace tilewise {

/// After a library has failed: throws std::bad_alloc if an allocation did.
void blame_allocations();
/// The same, after it has claimed to succeed.
void check_allocations();

/// Runs `calls`, and checks them. What a library has lacked since the start of an outer call is
/// lost, so that library needs a check of its own.
template <class Calls>
void watch_allocations(Calls calls) {
  errno = 0;
  calls();
  check_allocations();
}

}  // namespace tilewise
