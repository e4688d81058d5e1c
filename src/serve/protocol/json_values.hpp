#pragma once

#include "io/text/json.hpp"
#include "serve/models/infer_request.hpp"

// A tensor's values in JSON. They never become a tree, which would take up to ten times the memory
// of their text, and most of a small request's time.

namespace tilewise::serve {

/// What a request may hold beside its values.
inline constexpr Index kMaxMetadataBytes = 256 * kKiB;
/// Parsed JSON takes up to this many times the size of its text.
inline constexpr Index kParsedJsonGrowth = 64;

/// A request whose inputs' "data" are each replaced by {"at": their number among `arrays`}.
struct LiftedJson {
  LiftedJson(std::string_view content, Lease& lease);

  Json rest;
  std::vector<std::string_view> arrays;
};

/// Fills the tensor, which has its type and shape. The array may be nested.
void read_values(std::string_view array, AnyTensor& tensor, Lease& lease);
/// Writes a flat array. What is not finite is written as Python does.
void write_values(const TensorView& tensor, std::string& json);
Index max_json_bytes(const TensorView& tensor);

/// Parses a body that is small, and must be an object if it is not empty.
Json parse_object(std::string_view body, Index max_bytes);

}  // namespace tilewise::serve
