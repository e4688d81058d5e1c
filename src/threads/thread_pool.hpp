#pragma once

#include <chrono>
#include <functional>
#include <mutex>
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

/// Has a thread of the pool call `work`, which must not throw, once no loop needs that thread.
void post(std::function<void()> work);
/// Whether a loop or a posted function is waiting for a thread of the pool.
bool pool_has_work();

/// Gives the pool at least this many threads, for callers whose loops run side by side.
void grow_pool(int threads);

/// Gives the calling thread a low priority and a pool of its own, permanently. Threads that it
/// starts have those too.
void work_in_background();

/// While it lives, parallel loops that begin on its thread take at most this many threads, which
/// leaves the others to concurrent work.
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

/// Returns whether `ready` came true within a short time. Waking a thread that sleeps would cost as
/// much as many tasks do.
template <class Ready>
bool spin_until(Ready ready) {
  constexpr std::chrono::microseconds kSpinTime{300};
  constexpr std::chrono::microseconds kTimeBeforeYielding{10};
  if (ready()) return true;
  for (const auto start = std::chrono::steady_clock::now(); !ready();) {
    const auto waited = std::chrono::steady_clock::now() - start;
    if (waited > kSpinTime) return false;
    if (waited > kTimeBeforeYielding) std::this_thread::yield();
  }
  return true;
}

/// Locks a mutex that is held so briefly that spinning costs less than sleeping.
inline std::unique_lock<std::mutex> spin_lock(std::mutex& mutex) {
  if (!spin_until([&] { return mutex.try_lock(); })) mutex.lock();
  return {mutex, std::adopt_lock};
}

/// Starts a thread with all signals blocked, so that the program's own threads receive them.
std::thread start_thread(std::function<void()> body);

}  // namespace tilewise
