#pragma once

#include <nlohmann/json.hpp>

#include "base/box.hpp"

// JSON in files. Where a member is missing or of another type than is asked for, it is empty.

namespace tilewise {

using Json = nlohmann::json;

/// Takes a byte order mark, and Python's NaN and Infinity, which become strings. Throws
/// ErrorKind::input if the text is not JSON, or is past the limits.
Json parse_json(std::string_view content);
/// Bytes that are not UTF-8 are replaced.
std::string to_text(const Json& json, int indent = -1);

const Json& member(const Json& object, std::string_view key);
std::span<const Json> elements(const Json& array);
std::string string_of(const Json& value);
/// Also accepts "NaN", "Infinity" and "-Infinity", and true and false.
double number_of(const Json& value, double otherwise);
/// The result is empty unless all elements are finite numbers.
std::vector<double> numbers_of(const Json& array);
/// JSON has no NaN or infinity, so those become the strings that `number_of` takes.
Json json_number(double value);

}  // namespace tilewise
