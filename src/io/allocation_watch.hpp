#pragma once

#include <cerrno>
#include <new>

// When an allocation fails, C libraries call the file damaged, or go on without the tag that they
// had no room for. Only errno tells the truth.

namespace tilewise {

/// Throws if the last failure on this thread was an allocation's.
inline void check_allocations() {
  if (errno != ENOMEM) return;
  errno = 0;
  throw std::bad_alloc();
}

/// Runs `calls`, and throws if an allocation failed in them. What a library has lacked since the
/// start of an outer call is lost, so that library needs a call of its own.
template <class Calls>
void watch_allocations(Calls calls) {
  errno = 0;
  calls();
  check_allocations();
}

}  // namespace tilewise
