#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>

namespace tilewise {

/// The timings of one device, with one number of threads, by this version of tilewise. They lie on
/// disk in small tables, which any number of processes may read and update at once.
class TimingCache {
 public:
  using Table = std::map<std::string, double, std::less<>>;

  /// Leave out `threads` for timings that hold for any number of threads.
  explicit TimingCache(std::string_view device, std::optional<int> threads = {});

  /// Returns $TILEWISE_CACHE, or else the user's cache folder, or else an empty path.
  static std::filesystem::path root();

  /// Counts the updates that this process has made, to any table.
  static int updates();

  /// The result is empty if the table is missing or damaged. Values are positive and finite.
  Table read(std::string_view key) const;
  /// Fails if the folder cannot be made.
  void create_folder() const;
  /// Adds these entries to a table, or replaces it if it is damaged.
  void update(std::string_view key, const Table& entries) const;

 private:
  std::string heading(std::string_view key) const;

  std::string owner_;
  std::filesystem::path folder_;
};

}  // namespace tilewise
