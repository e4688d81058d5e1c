#pragma once

#include <span>

#include "array/array.hpp"
#include "platform/file.hpp"
#include "platform/permissions.hpp"

namespace tilewise {

/// A file that appears under its name only when it is complete. Until then it is a locked
/// NAME.partial, which is removed unless `commit` succeeds. It gets the permissions of the file
/// that it replaces, and until then only its owner can access it.
class OutputFile {
 public:
  /// Fails if the file exists without `overwrite`, is one of `inputs`, or is being written. If it
  /// replaces nothing, it gets the permissions of `like`, if that exists.
  OutputFile(const std::filesystem::path& path, bool overwrite,
             std::span<const std::filesystem::path> inputs, const std::filesystem::path& like = {});
  OutputFile(const OutputFile&) = delete;
  OutputFile& operator=(const OutputFile&) = delete;
  ~OutputFile();

  const File& file() const { return file_; }
  const std::filesystem::path& partial_path() const { return partial_; }

  /// Flushes the file to the disk.
  void sync() const;
  /// Renames the synced file to its final name.
  void commit();

 private:
  std::filesystem::path path_;
  std::filesystem::path partial_;
  bool overwrite_;
  std::optional<Permissions> permissions_;
  File file_;
  bool committed_ = false;
};

/// Writes a whole text file through an OutputFile.
void write_text_file(const std::filesystem::path& path, std::string_view content, bool overwrite,
                     std::span<const std::filesystem::path> inputs = {});

/// Fails unless the file's disk has room for `bytes`.
void require_space(const File& file, Index bytes);
/// Warns if the disk may be too small for a compressed output, whose size is not known.
void warn_if_short_of_space(Job& job, const File& file, const ArrayInfo& info);

// Helpers that OutputFile and OutputFolder share.

void check_not_an_input(const std::filesystem::path& path, const std::filesystem::path& partial,
                        std::span<const std::filesystem::path> inputs);
[[noreturn]] void fail_as_input(std::string_view name, const std::filesystem::path& input);
[[noreturn]] void fail_as_existing(std::string_view name);
/// Fails if another run has the lock. Returns whether `opened` still is what the path names.
bool lock_partial(const File& opened, const std::filesystem::path& partial);
void sync_folder_of(const std::filesystem::path& path);

}  // namespace tilewise
