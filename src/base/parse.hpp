#pragma once

#include <algorithm>
#include <charconv>
#include <span>
#include <vector>

#include "base/error.hpp"

// Parses users' text. A failure is an ErrorKind::usage that says only what the value should be.

namespace tilewise {

inline std::string_view trimmed(std::string_view given) {
  while (given.starts_with(' ')) given.remove_prefix(1);
  while (given.ends_with(' ')) given.remove_suffix(1);
  return given;
}

/// Converts ASCII letters alone, whatever the locale.
inline std::string lower_case(std::string_view given) {
  std::string lower(given);
  for (char& c : lower) c = c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c;
  return lower;
}

inline std::vector<std::string_view> split(std::string_view given, char separator) {
  std::vector<std::string_view> parts;
  for (size_t at = 0; at != std::string_view::npos; given.remove_prefix(at + 1)) {
    at = given.find(separator);
    parts.push_back(given.substr(0, at));
  }
  return parts;
}

template <class T>
T parse_number(std::string_view given) {
  given = trimmed(given);
  if (given.starts_with('+')) given.remove_prefix(1);
  T value{};
  const auto [stop, error] = std::from_chars(given.begin(), given.end(), value);
  if (error != std::errc{} || stop != given.end()) {
    throw UsageError("'{}' is not a {}number", given, std::is_integral_v<T> ? "whole " : "");
  }
  return value;
}

template <class T>
std::vector<T> parse_numbers(std::string_view given) {
  std::vector<T> values;
  for (const std::string_view part : split(given, ',')) values.push_back(parse_number<T>(part));
  return values;
}

/// Returns the enumerator that `given` names. `names` must be in the order of the enumeration.
template <class Enum>
Enum parse_choice(std::string_view given, std::span<const std::string_view> names) {
  const auto found = std::ranges::find(names, given);
  if (found == names.end()) throw UsageError("choose from {}", join(names, ", "));
  return static_cast<Enum>(found - names.begin());
}

}  // namespace tilewise
