#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>

namespace tilewise {

/// What was measured on one device, with one number of threads, by this version. It lies on disk in
/// small tables, which any number of processes may read and update at once.
class Timings {
 public:
  using Table = std::map<std::string, double, std::less<>>;

  /// Without `threads`, for what holds for any number of them.
  explicit Timings(std::string_view device, std::optional<int> threads = {});

  /// Under $TILEWISE_CACHE, else in the user's cache. Empty if there is neither.
  static std::filesystem::path root();

  /// Empty if the table is missing or damaged. Values are positive and finite.
  Table read(std::string_view key) const;
  /// Fails if it cannot.
  void create_folder() const;
  /// Adds these entries to a table, or replaces it if it is damaged.
  void update(std::string_view key, const Table& entries) const;

 private:
  std::string heading(std::string_view key) const;

  std::string owner_;
  std::filesystem::path folder_;
};

}  // namespace tilewise
