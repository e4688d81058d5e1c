#include "io/codecs/allocation_watch.hpp"

#include <cstdlib>
#include <new>
#include <utility>

namespace tilewise {

void blame_allocations() {
  if (errno != ENOMEM) return;
  errno = 0;
  throw std::bad_alloc();
}

// Under a limit on addresses, a thread may get no arena. Then each malloc sets errno, and succeeds.
void check_allocations() {
  constexpr size_t kTooLargeForThreadsCache = 2048;
  if (errno != ENOMEM) return;
  errno = 0;
  void* volatile probe = std::malloc(kTooLargeForThreadsCache);
  const bool is_false_alarm = probe != nullptr && std::exchange(errno, 0) == ENOMEM;
  std::free(probe);
  if (!is_false_alarm) throw std::bad_alloc();
}

}  // namespace tilewise
