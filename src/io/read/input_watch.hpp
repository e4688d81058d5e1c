#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <mutex>
#include <span>
#include <string>

namespace tilewise {

/// An order-independent hash of the `stat` results of some files.
class FileFingerprint {
 public:
  /// Adds one file, which may be missing.
  void add(const std::filesystem::path& file);
  /// Adds a file, or all files below a folder.
  void add_tree(const std::filesystem::path& path);
  void add_content(std::string_view content);

  /// Whether a file was written, replaced, added or removed. A new mode, owner or hard link is no
  /// change.
  bool differs_from(const FileFingerprint& earlier) const;

 private:
  std::uint64_t content_ = 0;
  std::uint64_t status_times_ = 0;  // The ctimes, which change even if a writer restores the mtime.
  // The modes, owners and link counts, which also affect the ctimes.
  std::uint64_t attributes_ = 0;
};

/// Notices inputs that change while a run reads them. Thread-safe.
class InputWatch {
 public:
  /// Returns the watch of the run that this thread is planning, or null. Readers add to it the
  /// files that only they know of.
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

  /// Takes the fingerprint now, unless that `part` of `input` is watched already.
  void add(const std::string& input, const std::string& part,
           std::function<FileFingerprint()> stamp);
  /// Watches the sources. Of a Zarr, only the metadata is watched: its readers add the chunks of
  /// their regions, so that a small read of a vast array stays quick.
  void add_sources(std::span<const std::filesystem::path> sources);
  /// Watches a file, or all files below a folder.
  void add_tree(const std::filesystem::path& path);

  /// Fails, naming an input that has changed.
  void check() const;

 private:
  struct Entry {
    std::function<FileFingerprint()> stamp;
    FileFingerprint first;
  };

  bool covers_all_times_;
  mutable std::mutex mutex_;
  std::map<std::pair<std::string, std::string>, Entry> entries_;
};

}  // namespace tilewise
