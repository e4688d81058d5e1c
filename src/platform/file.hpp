#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "base/box.hpp"
#include "tilewise/error.hpp"

namespace tilewise {

/// An open file. It has no file offset, so threads and forked children can share it.
class File {
 public:
  /// The file stays open while a copy of this lives.
  using Descriptor = std::shared_ptr<const int>;

  /// Opens a regular file for reading. A process keeps only the most recent descriptors open, and
  /// reopens the others when they are next read. A read fails if the file has been modified since.
  static File open(const std::filesystem::path& path);
  /// Opens a file that is read at once and closed. Returns nothing if it does not exist.
  static std::optional<File> open_briefly(const std::filesystem::path& path);
  /// Creates an anonymous temporary file in `folder`, which cannot be left behind. Fails unless
  /// there is room for `bytes`.
  static File scratch(const std::filesystem::path& folder, Index bytes);
  static File in_memory(std::string name);

  /// Returns the free space in a scratch folder, or 0 if it cannot be written to.
  static Index scratch_free_space(const std::filesystem::path& folder);

  /// Takes over `descriptor`. Messages call the file `name`.
  File(int descriptor, std::string name);
  /// Opens a file with the flags of POSIX `open`. If that fails, the descriptor is negative.
  File(const std::filesystem::path& path, int flags, std::string name, unsigned mode = 0666);

  Descriptor descriptor() const;
  const std::string& name() const { return name_; }
  Index size() const;
  /// Returns the free bytes of the file system that holds the file.
  Index free_space() const;

  /// Reads until `bytes` is full or the file ends. Returns the count.
  Index read_some(Index offset, std::span<std::byte> bytes) const;
  /// Fails if the file ends first.
  void read(Index offset, std::span<std::byte> bytes) const;
  void write(Index offset, std::span<const std::byte> bytes) const;
  /// Periodically starts write-back and drops written pages from the page cache, so that the final
  /// sync is short and the cache stays small. `written` is the byte range just written.
  void write_behind(Interval written) const;

 private:
  class Input;

  Descriptor descriptor_;
  std::shared_ptr<Input> input_;  // If it is set, it owns the descriptor.
  std::string name_;
  Message subject_ = name_;  // What errors call the file.
  // The bytes passed to `write_behind`. It is updated atomically.
  mutable Index written_behind_ = 0;
};

/// A new folder in a scratch folder. The destructor deletes it and its contents.
class TemporaryFolder {
 public:
  explicit TemporaryFolder(const std::filesystem::path& scratch);
  TemporaryFolder(const TemporaryFolder&) = delete;
  ~TemporaryFolder();

  std::filesystem::path operator/(const std::filesystem::path& name) const { return path_ / name; }

 private:
  std::filesystem::path path_;
};

/// Returns text that changes whenever the file is modified or replaced.
std::string fingerprint_of(const std::filesystem::path& file);

/// Fails with "`subject`: cannot `action`: " and the reason that errno gives.
[[noreturn]] void fail_with_errno(const Message& subject, std::string_view action);

inline std::span<std::byte> bytes_at(void* data, Index size) {
  return {static_cast<std::byte*>(data), static_cast<size_t>(size)};
}

}  // namespace tilewise
