#pragma once

#include <atomic>
#include <map>
#include <mutex>

#include "io/text/json.hpp"
#include "pipeline/resume_state.hpp"
#include "platform/file.hpp"

namespace tilewise::zarr {

/// An append-only log of what a run has finished. Each line ends in the CRC-32C of the rest:
///
///     job {"tilewise": 1, "job": [...]} SUM    the version, and all that decides the pixels
///     tile NUMBER CHECKSUM SUM                 a tile of level 0 was written
///     note KEY HEX SUM                         see ResumeState
///
/// Nothing is synced. A run that resumes reads each tile back, and trusts it only if it has its
/// checksum, so it does not matter what a power cut has lost.
class Journal final : public ResumeState {
 public:
  static constexpr std::string_view kName = "tilewise-journal";

  /// The attributes of a group that is being written.
  static Json unfinished_attributes();
  static bool marks_as_unfinished(const Json& attributes);

  /// `job` lists all that determines the pixels. `name` is what messages call the output.
  Journal(const std::filesystem::path& folder, std::vector<std::string> job, std::string name);

  /// Reads what an earlier run left. Returns whether there is any. Fails if that was another job.
  bool load();
  /// Opens the journal for appending, after any entries that were loaded.
  void begin();
  void remove() const;
  bool has_entries() const { return has_entries_; }

  /// The memory that `load` uses for each tile.
  static constexpr Index kBytesPerTile = 32;
  /// Returns the checksum of a tile that an earlier run wrote.
  std::optional<std::uint32_t> checksum_of(Index tile) const;
  /// Thread-safe.
  void add_tile(Index tile, std::uint32_t checksum);

  std::optional<std::string> find(const std::string& key) const override;
  void write(const std::string& key, std::string_view bytes) override;

 private:
  void check_job(std::string_view line) const;
  void append(const std::string& line);

  std::filesystem::path path_;
  std::vector<std::string> job_;
  std::string name_;
  std::vector<std::pair<Index, std::uint32_t>> tiles_;  // By number, and then by age.
  std::map<std::string, std::string> notes_;
  std::mutex mutex_;
  std::optional<File> file_;
  Index end_ = 0;
  std::atomic<bool> has_entries_ = false;
};

}  // namespace tilewise::zarr
