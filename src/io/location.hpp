#pragma once

#include <filesystem>
#include <span>
#include <string>
#include <vector>

// Queries on paths that do not read a file's content.

namespace tilewise {

/// A file, and the dataset that a name such as "file.h5:/dataset" gives within it.
struct Location {
  std::filesystem::path file;
  std::string dataset;

  /// The file must exist.
  static Location of(const std::filesystem::path& path);
};

/// Returns a line for each file or folder, which changes when that does.
std::vector<std::string> fingerprints_of(std::span<const std::filesystem::path> sources);

/// Whether the two are the same, or one lies within the other.
bool overlap(const std::filesystem::path& first, const std::filesystem::path& second);

/// Ignores the case of the path's letters.
bool has_extension(const std::filesystem::path& path, std::string_view extension);
/// Returns the extension of a format that we read, in lower case, or else an empty view.
std::string_view image_extension(const std::filesystem::path& path);
bool has_hdf5_extension(const std::filesystem::path& path);

}  // namespace tilewise
