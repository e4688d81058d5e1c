#pragma once

#include <array>
#include <charconv>
#include <cmath>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

// Numbers and names in GDAL's text files.

namespace tilewise::geo {

/// Converts ASCII letters alone, whatever the locale.
inline std::string upper_case(std::string words) {
  for (char& c : words) c = c >= 'a' && c <= 'z' ? static_cast<char>(c - 'a' + 'A') : c;
  return words;
}

/// Returns the shortest decimal text that round-trips.
inline std::string decimal_of(double value) {
  std::array<char, 32> digits{};
  return {digits.begin(), std::to_chars(digits.begin(), digits.end(), value).ptr};
}

template <class Range>
std::string decimals_of(const Range& values, std::string_view separator) {
  std::string joined;
  for (const double value : values)
    joined.append(joined.empty() ? "" : separator).append(decimal_of(value));
  return joined;
}

/// The number that the text begins with. It may be NaN or infinite.
inline std::optional<double> leading_number(std::string_view given) {
  given.remove_prefix(std::min(given.find_first_not_of(" \t\r\n+"), given.size()));
  double value = 0;
  if (std::from_chars(given.begin(), given.end(), value).ec != std::errc{}) return std::nullopt;
  return value;
}

/// The finite numbers among words that spaces, commas or brackets separate.
inline std::vector<double> numbers_in(std::string_view given) {
  std::vector<double> found;
  for (size_t end = 0; end != std::string_view::npos; given.remove_prefix(end + 1)) {
    end = given.find_first_of(" \t\r\n,()");
    const std::optional<double> value = leading_number(given.substr(0, end));
    if (value && std::isfinite(*value)) found.push_back(*value);
  }
  return found;
}

}  // namespace tilewise::geo
