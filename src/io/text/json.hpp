#pragma once

#include <nlohmann/json.hpp>

#include "base/box.hpp"

// JSON in files. Where a member is missing or of another type than is asked for, it is empty.

namespace tilewise {

using Json = nlohmann::json;

/// SAX-style callbacks that limit the size of a parsed document, and keep large arrays out of it.
/// Any method may throw to end the parsing.
class JsonListener {
 public:
  virtual ~JsonListener() = default;

  /// Called before this many more bytes of text, white space aside, are added to the document.
  virtual void on_growth(Index bytes) = 0;
  /// An array begins within `parents`, outermost first, and has `key` if it is an object's member.
  /// If this returns true, the array stays empty, and its values go to `on_value`, flattened.
  virtual bool on_array(std::span<Json* const> parents, std::string_view key) = 0;
  /// `token` is a string's content, or the text of any other value.
  virtual void on_value(std::string_view token, bool is_string) = 0;
  virtual void on_array_end() = 0;
};

/// Accepts a byte order mark, and Python's NaN and Infinity, which become strings. Throws
/// ErrorKind::input if the text is not JSON, or is past the limits. A listener replaces the limit
/// on its size.
Json parse_json(std::string_view content, JsonListener* listener = nullptr);
/// Returns null instead of failing, for text that may be another program's, or damaged.
Json parse_json_or_null(std::string_view content);
/// Replaces what is not UTF-8 with U+FFFD.
std::string as_utf8(const std::string& bytes);
/// Serializes the JSON, and replaces invalid UTF-8 with U+FFFD.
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
