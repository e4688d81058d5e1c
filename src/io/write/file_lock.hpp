#pragma once

#include <sys/file.h>

#include <cerrno>

#include "platform/file.hpp"

namespace tilewise {

enum class Lock { shared = LOCK_SH, exclusive = LOCK_EX };
enum class LockResult { taken, held_by_another, unsupported };

/// Does not wait. The lock lasts until the file is closed, or the process dies.
inline LockResult try_lock(const File& file, Lock kind = Lock::exclusive) {
  if (flock(*file.descriptor(), static_cast<int>(kind) | LOCK_NB) == 0) return LockResult::taken;
  return errno == EWOULDBLOCK ? LockResult::held_by_another : LockResult::unsupported;
}

}  // namespace tilewise
