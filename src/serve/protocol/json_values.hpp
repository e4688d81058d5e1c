#pragma once

#include "io/text/json.hpp"
#include "serve/models/infer_request.hpp"

// A tensor's values in JSON. They are never parsed into a DOM, which would take up to ten times the
// memory of their text, and most of a small request's time.

namespace tilewise::serve {

/// The limit on a request's size, without its tensor data.
inline constexpr Index kMaxMetadataBytes = 256 * kKiB;
/// Parsed JSON takes up to this many times the size of its text.
inline constexpr Index kParsedJsonGrowth = 64;
inline constexpr size_t kLongestNumber = 32;

/// Appends a JSON value to a tensor. Returns false if it is not of the tensor's type.
bool append_token(std::string_view token, AnyTensor& tensor);
/// Writes a flat array. Non-finite values are written as by Python's json module.
void write_values(const TensorView& tensor, std::string& json);
Index max_json_bytes(const TensorView& tensor);

/// Parses a body, which must be an object if it is not empty.
Json parse_object(std::string_view body, Index max_bytes, JsonListener* listener = nullptr);

}  // namespace tilewise::serve
