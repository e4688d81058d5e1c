#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/box.hpp"

namespace tilewise {

/// A table as a spreadsheet saves it. Cells have no spaces at their ends.
struct Csv {
  struct Row {
    Index number = 0;  ///< The row number that a spreadsheet shows.
    std::vector<std::string> cells;
  };

  /// Returns a parser for the numbers in these columns, which gives nothing for other text. A value
  /// depends on its own cell alone: a single point or comma is always a decimal mark. Where it
  /// could also group thousands, as in 1,250, the parser fails unless it is the columns' only
  /// decimal mark.
  std::function<std::optional<double>(const std::string&)> numbers_in(
      std::span<const size_t> columns) const;

  char separator = ',';
  std::vector<std::string> header;    ///< In lower case.
  std::vector<std::string> headings;  ///< The header as it is written.
  std::vector<Row> rows;              ///< As wide as the header. Blank ones are left out.
};

/// Cells have commas, semicolons or tabs between them. The header is the first row with the highest
/// `fitness`, and rows above it are titles. Returns nothing if no row has a fitness above 0.
std::optional<Csv> read_csv(const std::filesystem::path& path,
                            const std::function<int(const std::vector<std::string>&)>& fitness);

/// Quotes a name for a CSV file. One that begins like a formula gets an apostrophe, so that it
/// stays text in a spreadsheet.
std::string csv_field(const std::string& name);

/// Whether a cell is blank, or is what spreadsheets, pandas, R or a database write for no value.
bool is_missing(std::string_view cell);

/// Parses a number with a decimal point or a decimal comma.
std::optional<double> number_in(std::string cell);

/// Returns the columns with the heading `image`, or else `path`, `file` or `slide`, in that order.
std::vector<size_t> image_columns(std::span<const std::string> header);
/// Returns a cell. Fails if it is blank.
const std::string& filled_cell(const Csv& table, Index row, size_t column);
/// The file that a cell names, which may have been written on Windows.
std::filesystem::path file_in(const std::filesystem::path& folder, std::string cell);

}  // namespace tilewise
