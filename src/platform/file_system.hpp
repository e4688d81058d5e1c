#pragma once

#include <system_error>

#include "platform/file.hpp"

// Operations on files and folders that POSIX lacks.

namespace tilewise {

enum class Lock { shared, exclusive };
enum class LockResult { taken, held_by_another, unsupported };

/// Tries to lock the file, without blocking. The lock lasts until the file is closed, or the
/// process dies.
LockResult try_lock(const File& file, Lock kind = Lock::exclusive);
/// Waits for a folder's exclusive lock, which lasts as long as the result. On a file system without
/// locks, it returns at once.
File lock_folder(const std::filesystem::path& folder);

/// Copies up to `bytes` between the files' current offsets, and advances them. Returns false at the
/// end of `from`.
bool copy_some(const File& from, const File& to, Index bytes);
/// Flushes the whole file system that holds the file.
void sync_file_system(const File& file);
/// Swaps two names atomically. Returns false if the file system cannot.
bool exchange_paths(const std::filesystem::path& first, const std::filesystem::path& second);

/// Throws std::bad_alloc if a std::filesystem call ran out of memory, and ignores other errors.
inline void throw_if_out_of_memory(const std::error_code& error) {
  if (error == std::errc::not_enough_memory) throw std::bad_alloc();
}

}  // namespace tilewise
