#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "core/box.hpp"

namespace tilewise {

/// A table as a spreadsheet saves it. Cells have no spaces at their ends.
struct Csv {
  struct Row {
    Index number = 0;  ///< The line that it begins on, from 1.
    std::vector<std::string> cells;
  };

  std::vector<std::string> header;  ///< In lower case.
  std::vector<Row> rows;            ///< As wide as the header. Blank ones are left out.
};

/// The header is the first row that has a cell for which `is_heading` holds, with commas,
/// semicolons or tabs between them. Rows above it are titles. Nothing if there is none.
std::optional<Csv> read_csv(const std::filesystem::path& path,
                            const std::function<bool(std::string_view)>& is_heading);

/// With a decimal point or a decimal comma.
std::optional<double> number_in(std::string cell);
std::string lower_case(std::string_view words);

}  // namespace tilewise
