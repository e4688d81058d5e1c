#pragma once

#include "io/text/csv.hpp"

// Tables whose rows name image files.

namespace tilewise {

/// Returns the columns with the likeliest of the headings `image`, `path`, `file` and `slide`.
std::vector<size_t> image_columns(std::span<const std::string> header);
/// Fails if the cell is blank.
const std::string& filled_cell(const Csv& table, Index row, size_t column);
/// The file that a cell names, which may have been written on Windows.
std::filesystem::path file_in(const std::filesystem::path& folder, std::string cell);

}  // namespace tilewise
