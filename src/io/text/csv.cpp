// A table is read in two steps. Its first lines are parsed with each separator, and the caller's
// score picks the header, and with it the separator. The rows below are then parsed as RFC 4180.

#include "io/text/csv.hpp"

#include <boost/spirit/home/x3.hpp>
#include <cmath>

#include "base/parse.hpp"
#include "memory/budget.hpp"
#include "platform/text_file.hpp"

namespace tilewise {
namespace {

constexpr Index kLargestTable = 64 * kMiB;
constexpr Index kMostTitleLines = 100;

using Cells = std::vector<std::string>;

// Removes a row from `rest`, and returns its cells up to the last that is filled. Returns nothing,
// and removes one line, if a cell's quotes are not closed just before a separator or a line end.
std::optional<Cells> take_row(std::string_view& rest, char separator) {
  namespace x3 = boost::spirit::x3;
  const auto blanks = x3::omit[*(x3::blank - separator)];
  const auto quoted = x3::rule<struct Quoted, std::string>() =
      blanks >> '"' >> *(~x3::char_('"') | '"' >> x3::char_('"')) >> '"' >> blanks;
  const auto bare = x3::rule<struct Bare, std::string>() =
      !(blanks >> '"') >> *(x3::char_ - separator - '\n');
  Cells cells;
  const char* at = rest.begin();
  if (!x3::parse(at, rest.end(), (quoted | bare) % separator >> (x3::eol | x3::eoi), cells)) {
    rest.remove_prefix(std::min(rest.find('\n'), rest.size() - 1) + 1);
    return std::nullopt;
  }
  rest = {at, rest.end()};
  for (std::string& cell : cells) {
    std::ranges::replace(cell, '\t', ' ');
    cell = std::string(trimmed(cell));
  }
  while (!cells.empty() && cells.back().empty()) cells.pop_back();
  return cells;
}

void read_rows(std::string_view rest, Index number, const std::string& name, Csv& table) {
  const size_t width = table.header.size();
  for (; !rest.empty(); ++number) {
    std::optional<Cells> cells = take_row(rest, table.separator);
    if (!cells) {
      throw UsageError(message("{}, row {}", name, number),
                       "a quotation mark is never closed, or text follows the one that closes it")
          .with_hint("close it at the cell's end, and double those within the cell");
    }
    // Other cells without a heading are notes.
    if (cells->size() > width && number_in((*cells)[width])) {
      throw UsageError(message("{}, row {}", name, number), "it has {} cells, and the header {}",
                       cells->size(), width)
          .with_hint("put quotes round a cell that holds the separator");
    }
    cells->resize(width);
    if (!std::ranges::all_of(*cells, &std::string::empty))
      table.rows.push_back({number, std::move(*cells)});
  }
}

char other_mark(char mark) { return mark == '.' ? ',' : '.'; }

// Whether the mark comes only between groups of three digits, before any other mark.
bool may_group_digits(std::string_view cell, char mark) {
  constexpr size_t kGroup = 3;
  cell.remove_prefix(std::min(cell.find_first_of("0123456789"), cell.size()));
  const size_t first = cell.find(mark);
  const size_t end = std::min(cell.find_first_not_of(text("0123456789{}", mark)), cell.size());
  if (cell.starts_with('0') || first > kGroup || cell.find(mark, end) != cell.npos) return false;
  for (size_t i = first; i < end; ++i) {
    if ((cell[i] == mark) != ((i - first) % (kGroup + 1) == 0)) return false;
  }
  return first < end && (end - first) % (kGroup + 1) == 0;
}

// Whether the cell alone proves that its decimal mark is `mark`, as 0,5 and 1.250.000 do for a
// comma.
bool shows_decimal(std::string_view cell, char mark) {
  return std::ranges::count(cell, other_mark(mark)) > 1 ||
         (cell.find(mark) != cell.npos && !may_group_digits(cell, mark));
}

}  // namespace

std::function<std::optional<double>(const std::string&)> Csv::numbers_in(
    std::span<const size_t> columns) const {
  std::string marks;  // The decimal marks that some cell proves.
  for (const char mark : {'.', ','}) {
    const auto shows = [&](const Row& row) {
      return std::ranges::any_of(columns, [&](size_t c) {
        return !is_missing(row.cells[c]) && shows_decimal(row.cells[c], mark);
      });
    };
    if (std::ranges::any_of(rows, shows)) marks += mark;
  }
  if (marks.empty()) marks = separator == ';' ? "," : ".";
  return [marks](std::string cell) {
    for (const char mark : {'.', ','}) {
      if (!may_group_digits(cell, mark)) continue;
      if (shows_decimal(cell, other_mark(mark))) {
        std::erase(cell, mark);
      } else if (marks != std::string{mark}) {
        throw UsageError("the {} in '{}' could mark decimals or thousands",
                         mark == ',' ? "comma" : "point", cell)
            .with_hint("leave it out, or write a fourth decimal");
      }
    }
    return number_in(std::move(cell));
  };
}

std::optional<Csv> read_csv(const std::filesystem::path& path,
                            const std::function<int(const Cells&)>& fitness) {
  const std::string content = read_text(path, kLargestTable, "a table");
  Csv table;
  std::string_view body;
  Index header_row = 0;
  int best = 0;
  for (const char separator : {',', ';', '\t'}) {
    std::string_view rest = content;
    for (Index number = 1; number <= kMostTitleLines && !rest.empty(); ++number) {
      const Cells headings = take_row(rest, separator).value_or(Cells());
      Cells header(headings.size());
      std::ranges::transform(headings, header.begin(), lower_case);
      if (fitness(header) <= best) continue;
      best = fitness(header);
      table = {separator, header, headings};
      body = rest;
      header_row = number;
    }
  }
  if (best == 0) return std::nullopt;
  read_rows(body, header_row + 1, path.string(), table);
  return table;
}

std::string csv_field(const std::string& name) {
  if (name.empty()) return name;
  std::string field = name.find_first_of("=+-@") == 0 ? "\"'" : "\"";
  for (const char c : name) field.append(c == '"' ? 2 : 1, c);
  return field + '"';
}

bool is_missing(std::string_view cell) {
  // Excel translates its #N/A.
  constexpr std::string_view kSpellings[] = {
      "",    "nan",      "-nan", "na",   "n/a",  "<na>",   "null",    "none",    "#n/a",
      "#na", "#n/a n/a", "#nv",  "#n/d", "#n/b", "1.#ind", "-1.#ind", "1.#qnan", "-1.#qnan"};
  return std::ranges::count(kSpellings, lower_case(cell)) > 0;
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

std::vector<size_t> image_columns(std::span<const std::string> header) {
  std::vector<size_t> columns;
  for (const std::string_view name : {"image", "path", "file", "slide"}) {
    for (size_t i = 0; i < header.size(); ++i) {
      if (header[i] == name) columns.push_back(i);
    }
    if (!columns.empty()) break;
  }
  return columns;
}

const std::string& filled_cell(const Csv& table, Index row, size_t column) {
  const std::string& cell = table.rows[row].cells[column];
  if (cell.empty())
    throw UsageError("its {} is blank", table.header[column]).with_hint("fill it in");
  return cell;
}

std::filesystem::path file_in(const std::filesystem::path& folder, std::string cell) {
  std::error_code ignored;
  if (!std::filesystem::exists(folder / cell, ignored)) std::ranges::replace(cell, '\\', '/');
  return folder / cell;
}

}  // namespace tilewise
