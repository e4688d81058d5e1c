#pragma once

#include <functional>
#include <thread>

#include "base/box.hpp"

namespace tilewise {

/// `worker` is below the loop's thread count, and no two calls that overlap in time share it.
using LoopBody = std::function<void(Index item, int worker)>;

/// Runs items 0 to `count` - 1, started in that order, on the caller and up to `threads` - 1
/// threads of the process's pool. The first exception stops the loop and is rethrown.
///
/// Any thread may call this at any time, also in a forked child, which gets a pool of its own. A
/// loop inside a parallel loop runs on its caller alone.
void parallel_for(int threads, Index count, const LoopBody& body);

/// Gives the pool at least this many threads, for callers whose loops run side by side.
void grow_pool(int threads);

/// Gives the calling thread a low priority and a pool of its own, for good. Threads that it starts
/// have those too.
void work_in_background();

/// While it lives, parallel loops that begin on its thread take at most this many threads, which
/// leaves the others to concurrent stages.
class ScopedThreadLimit {
 public:
  explicit ScopedThreadLimit(int threads);
  ScopedThreadLimit(const ScopedThreadLimit&) = delete;
  ~ScopedThreadLimit();

  /// Returns how many of these threads a loop that began here would get. Inside a parallel loop, it
  /// is 1.
  static int limit(int threads);

 private:
  int outer_;
};

/// Starts a thread with all signals blocked, so that the program's own threads receive them.
std::thread start_thread(std::function<void()> body);

}  // namespace tilewise
