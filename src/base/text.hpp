#pragma once

#include <fmt/format.h>

#include <concepts>
#include <string>
#include <string_view>

namespace tilewise {

/// Formats a number with this many digits after the point.
inline std::string fixed(double value, int decimals) {
  return fmt::format("{:.{}f}", value, decimals);
}

/// Prepares a value for formatting. Floats get 9 significant digits, which hide float64's rounding
/// errors.
template <class T>
decltype(auto) formattable(const T& value) {
  if constexpr (std::floating_point<T>) {
    return fmt::format("{:.9g}", value);
  } else {
    return value;
  }
}

/// Calls fmt::format with `formattable` arguments.
template <class... Args>
std::string text(fmt::format_string<decltype(formattable(std::declval<Args>()))...> pattern,
                 const Args&... args) {
  return fmt::format(pattern, formattable(args)...);
}

/// Formats the values with `separator` between them.
template <class Range>
std::string join(const Range& values, std::string_view separator = ",") {
  std::string joined;
  std::string_view before;
  for (const auto& value : values) {
    joined += text("{}{}", before, value);
    before = separator;
  }
  return joined;
}

}  // namespace tilewise
