#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "core/box.hpp"

namespace tilewise {

/// A table as a spreadsheet saves it. Cells have no spaces at their ends.
struct Csv {
  struct Row {
    Index number = 0;  ///< As a spreadsheet shows it.
    std::vector<std::string> cells;
  };

  /// A cell of these columns, whose other cells tell a decimal comma from one between thousands.
  /// Nothing if it is no number. Fails if it could be either.
  std::function<std::optional<double>(const std::string&)> numbers_in(
      std::span<const size_t> columns) const;

  char separator = ',';
  std::vector<std::string> header;    ///< In lower case.
  std::vector<std::string> headings;  ///< The same, as they are written.
  std::vector<Row> rows;              ///< As wide as the header. Blank ones are left out.
};

/// Cells have commas, semicolons or tabs between them. The header is the first row with the highest
/// `fitness`, and rows above it are titles. Nothing if that is 0.
std::optional<Csv> read_csv(const std::filesystem::path& path,
                            const std::function<int(const std::vector<std::string>&)>& fitness);

/// Whether a cell is blank, or is what spreadsheets, pandas, R or a database write for no value.
bool is_missing(std::string_view cell);

/// With a decimal point or a decimal comma.
std::optional<double> number_in(std::string cell);

}  // namespace tilewise
