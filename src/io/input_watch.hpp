#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <mutex>
#include <span>
#include <string>

namespace tilewise {

/// Sums up what the file system says of some files, in any order.
class FileStamp {
 public:
  /// One file, which may be missing.
  void add(const std::filesystem::path& file);
  /// A file, or all files below a folder.
  void add_tree(const std::filesystem::path& path);
  void add_content(std::string_view content);

  /// Whether a file was written, replaced, added or removed. A new mode, owner or hard link is no
  /// change.
  bool differs_from(const FileStamp& earlier) const;

 private:
  std::uint64_t content_ = 0;
  std::uint64_t status_times_ = 0;  // These move even if a writer puts the date back.
  std::uint64_t attributes_ = 0;    // So they do if these change.
};

/// Notices inputs that change while a run reads them. Thread-safe.
class InputWatch {
 public:
  /// The watch of the run that this thread plans, to which readers add what only they know. It may
  /// be null.
  static InputWatch* current();

  /// Makes a watch the current one while it lives.
  class Scope {
   public:
    explicit Scope(InputWatch& watch);
    Scope(const Scope&) = delete;
    ~Scope();

   private:
    InputWatch* outer_;
  };

  explicit InputWatch(bool covers_all_times = false) : covers_all_times_(covers_all_times) {}

  /// Whether the run goes on to the other time points of its inputs.
  bool covers_all_times() const { return covers_all_times_; }

  /// Takes the stamp now, unless that `part` of `input` is watched already.
  void add(const std::string& input, const std::string& part, std::function<FileStamp()> stamp);
  /// Of a Zarr among these, only the metadata is watched: its readers add the chunks of their
  /// regions, so that a small read of a vast array stays quick.
  void add_sources(std::span<const std::filesystem::path> sources);
  /// A file, or all files below a folder.
  void add_tree(const std::filesystem::path& path);

  /// Fails, naming an input that has changed.
  void check() const;

 private:
  struct Entry {
    std::function<FileStamp()> stamp;
    FileStamp first;
  };

  bool covers_all_times_;
  mutable std::mutex mutex_;
  std::map<std::pair<std::string, std::string>, Entry> entries_;
};

}  // namespace tilewise
