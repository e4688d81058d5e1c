#pragma once

#include <functional>

#include "core/box.hpp"

namespace tilewise {

/// `worker` is below the loop's thread count, and no two calls that overlap in time share it.
using LoopBody = std::function<void(Index item, int worker)>;

/// Runs items 0 to `count` - 1, started in that order, on the caller and up to `threads` - 1
/// threads of the process's pool. The first exception stops the loop and is rethrown.
///
/// Any thread may call this at any time, also in a forked child, which gets a pool of its own. A
/// loop inside a parallel loop runs on its caller alone.
void parallel_for(int threads, Index count, const LoopBody& body);

}  // namespace tilewise
