#include "io/csv.hpp"

#include <cmath>

#include "core/budget.hpp"
#include "core/parse.hpp"
#include "core/text_file.hpp"

namespace tilewise {
namespace {

constexpr Index kLargestTable = 64 * kMiB;
constexpr Index kMostTitleLines = 100;

class RowReader {
 public:
  RowReader(std::string_view content, char separator) : rest_(content), separator_(separator) {}

  bool at_end() const { return rest_.empty(); }
  /// Whether the last row ran into the end of the file within quotes.
  bool is_open() const { return quoted_; }

  Csv::Row next() {
    Csv::Row row = {line_, {""}};
    for (; !rest_.empty(); rest_.remove_prefix(1)) {
      const char c = rest_.front();
      std::string& cell = row.cells.back();
      line_ += c == '\n' ? 1 : 0;
      if (quoted_ && rest_.starts_with("\"\"")) {
        cell += c;
        rest_.remove_prefix(1);
      } else if (c == '"' && (quoted_ || trimmed(cell).empty())) {
        quoted_ = !quoted_;
      } else if (!quoted_ && c == '\n') {
        rest_.remove_prefix(1);
        break;
      } else if (!quoted_ && c == separator_) {
        row.cells.emplace_back();
      } else {
        cell += c == '\t' ? ' ' : c;
      }
    }
    for (std::string& cell : row.cells) cell = std::string(trimmed(cell));
    while (!row.cells.empty() && row.cells.back().empty()) row.cells.pop_back();
    return row;
  }

 private:
  std::string_view rest_;
  char separator_;
  Index line_ = 1;
  bool quoted_ = false;
};

std::vector<Csv::Row> read_body(RowReader reader, size_t width, const std::string& name) {
  std::vector<Csv::Row> rows;
  while (!reader.at_end()) {
    Csv::Row row = reader.next();
    if (reader.is_open())
      fail(Fault::usage, "{}, row {}: a quotation mark is never closed; close it", name,
           row.number);
    if (row.cells.size() > width) {
      fail(Fault::usage,
           "{}, row {}: it has {} cells, and the header {}; put quotes round a cell that holds the "
           "separator",
           name, row.number, row.cells.size(), width);
    }
    if (row.cells.empty()) continue;
    row.cells.resize(width);
    rows.push_back(std::move(row));
  }
  return rows;
}

}  // namespace

std::optional<Csv> read_csv(const std::filesystem::path& path,
                            const std::function<bool(std::string_view)>& is_heading) {
  const std::string content = read_text(path, kLargestTable, "a table");
  Csv table;
  std::optional<RowReader> body;
  for (const char separator : {',', ';', '\t'}) {
    RowReader reader(content, separator);
    for (Index line = 0; line < kMostTitleLines && !reader.at_end(); ++line) {
      std::vector<std::string> cells = reader.next().cells;
      for (std::string& cell : cells) cell = lower_case(cell);
      // A title may be a heading's word alone, so the widest such row wins.
      if (cells.size() <= table.header.size() || std::ranges::none_of(cells, is_heading)) continue;
      table.header = std::move(cells);
      body = reader;
      if (table.header.size() > 1) break;
    }
  }
  if (!body) return std::nullopt;
  table.rows = read_body(*body, table.header.size(), path.string());
  return table;
}

std::optional<double> number_in(std::string cell) {
  constexpr std::string_view kMinusSign = "\xE2\x88\x92";
  if (cell.starts_with(kMinusSign)) cell.replace(0, kMinusSign.size(), "-");
  if (cell.starts_with('+')) cell.erase(0, 1);
  std::ranges::replace(cell, ',', '.');
  double value = 0;
  const char* end = cell.data() + cell.size();
  const auto [stop, error] = std::from_chars(cell.data(), end, value);
  if (error != std::errc{} || stop != end || !std::isfinite(value)) return std::nullopt;
  return value;
}

std::string lower_case(std::string_view words) {
  std::string lower(words);
  for (char& c : lower) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  return lower;
}

}  // namespace tilewise
