#pragma once

#include "platform/file.hpp"

namespace tilewise {

/// A folder that appears under its name only when it is complete. Until then it is a locked
/// NAME.partial, which holds whatever an earlier run left there. It gets the permissions of the
/// folder that it replaces, file by file, and until then only its owner can access it.
class OutputFolder {
 public:
  /// A folder with a file of one of these names is of the format, and so may be replaced.
  using MarkerFiles = std::span<const std::string_view>;

  /// Fails as an OutputFile does, and if the folder or its partial one holds something else.
  OutputFolder(const std::filesystem::path& path, bool overwrite,
               std::span<const std::filesystem::path> inputs, MarkerFiles markers);
  OutputFolder(const OutputFolder&) = delete;
  OutputFolder& operator=(const OutputFolder&) = delete;
  /// Removes the partial folder, unless it is to be kept.
  ~OutputFolder();

  const std::filesystem::path& partial() const { return partial_; }
  /// Returns the open partial folder. Messages call it by its final name.
  const File& handle() const { return handle_; }
  void keep(bool keep) { keeps_partial_ = keep; }
  void clear() const;

  /// Creates any missing folders on the file's path. Thread-safe.
  void write_file(const std::string& name, std::span<const std::byte> bytes) const;

  void sync() const;
  void commit();

 private:
  void check_target() const;
  void move(const std::filesystem::path& from, const std::filesystem::path& to) const;
  bool swap_with_earlier();
  void replace_by_two_renames() const;

  std::filesystem::path path_;
  std::filesystem::path partial_;
  bool overwrite_;
  MarkerFiles markers_;
  File handle_;
  bool keeps_partial_ = false;
};

}  // namespace tilewise
