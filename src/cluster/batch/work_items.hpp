#pragma once

#include <filesystem>
#include <span>
#include <string>
#include <vector>

#include "api/option_table.hpp"
#include "base/box.hpp"
#include "distributed/process_group.hpp"

namespace tilewise {

/// A path in which {name}, {folder} and {number} stand for an input's name without its extension,
/// the name of its folder, and its place in the batch.
class NamePattern {
 public:
  /// Fails on any other word in braces.
  explicit NamePattern(const std::filesystem::path& pattern);

  bool varies() const { return parts_.size() > 1; }
  /// Numbers begin at 1.
  std::filesystem::path for_input(const std::filesystem::path& input, Index number) const;
  /// Whether the pattern could expand to this path, for some input.
  bool could_give(const std::filesystem::path& file) const;

 private:
  std::vector<std::string> parts_;  // Plain text and placeholders, in turn.
};

/// One file of a batch, which is the set of files that `tilewise batch` processes.
struct WorkItem {
  /// Lists its files: the output, and any PNG preview, GeoJSON outlines and table.
  std::vector<std::filesystem::path> results() const;

  std::filesystem::path input;
  std::filesystem::path output;
  Settings settings;  ///< Its paths have their placeholders filled in.
};

/// All work items of a batch, the same on every rank.
class WorkItems {
 public:
  /// Collective. The root lists the inputs, and fails if two would write one file, or one would
  /// replace an input.
  WorkItems(ProcessGroup& group, std::span<const std::string> inputs, const std::string& output,
            Settings settings);

  Index size() const { return std::ssize(inputs_); }
  WorkItem operator[](Index i) const;
  const std::string& input(Index i) const { return inputs_[i]; }
  /// Returns the size of an input file, as a guess at its work.
  Index bytes(Index i) const { return bytes_[i]; }

 private:
  void drop_own_results();
  void check_names() const;

  NamePattern output_;
  Settings settings_;
  std::vector<std::string> inputs_;
  std::vector<Index> bytes_;
};

}  // namespace tilewise
