#pragma once

#include <sys/file.h>

#include <cerrno>

#include "core/file.hpp"

namespace tilewise {

enum class Lock { shared = LOCK_SH, exclusive = LOCK_EX };
enum class Locking { taken, held_by_another, unsupported };

/// Does not wait. The lock lasts until the file is closed, or the process dies.
inline Locking try_lock(const File& file, Lock kind = Lock::exclusive) {
  if (flock(*file.descriptor(), static_cast<int>(kind) | LOCK_NB) == 0) return Locking::taken;
  return errno == EWOULDBLOCK ? Locking::held_by_another : Locking::unsupported;
}

}  // namespace tilewise
