#include "serve/memory_pool.hpp"

#include "serve/status.hpp"

namespace tilewise::serve {

bool MemoryPool::take(Index bytes, Index spare) {
  if (bytes > limit_) return false;
  for (Index used = used_;;) {
    if (bytes <= 0 || used + bytes + spare <= limit_) {
      if (used_.compare_exchange_weak(used, used + bytes)) return true;
    } else if (reclaim_ && reclaim_()) {
      used = used_;
    } else {
      return false;
    }
  }
}

void MemoryPool::refuse(Index bytes) const {
  serve::refuse(Status::unavailable,
                "this needs {} more, and {} of the {} for {} are in use; {}raise {}",
                format_bytes(bytes), format_bytes(used_), format_bytes(limit_), purpose_,
                bytes > limit_ ? "" : "try again later, or ", flag_);
}

}  // namespace tilewise::serve
