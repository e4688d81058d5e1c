#pragma once

#include <charconv>
#include <cstdio>

#include "array/array_info.hpp"

namespace tilewise {

/// Returns text such as "FF8000".
inline std::string hex_of(const Rgb& colour) {
  std::array<char, 8> digits{};
  std::snprintf(digits.data(), digits.size(), "%02X%02X%02X", colour[0], colour[1], colour[2]);
  return digits.data();
}

/// Parses hexadecimal digits, with or without a leading #.
inline std::optional<Rgb> colour_from_hex(std::string_view digits) {
  if (digits.starts_with('#')) digits.remove_prefix(1);
  std::uint32_t value = 0;
  if (digits.size() != 6 ||
      std::from_chars(digits.begin(), digits.end(), value, 16).ptr != digits.end())
    return std::nullopt;
  return Rgb{static_cast<std::uint8_t>(value >> 16), static_cast<std::uint8_t>(value >> 8),
             static_cast<std::uint8_t>(value)};
}

}  // namespace tilewise
