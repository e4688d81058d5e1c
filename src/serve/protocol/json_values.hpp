#pragma once

#include "io/json.hpp"
#include "serve/models/inquiry.hpp"

// A tensor's values in JSON. They never become a tree, which would take up to ten times the memory
// of their text, and most of a small request's time.

namespace tilewise::serve {

/// What a request may hold beside its values.
inline constexpr Index kMostDescriptionBytes = 256 * kKiB;
/// That takes up to this many times its size, once it is parsed.
inline constexpr Index kGrowthOfADescription = 64;

/// A request whose inputs' "data" are each replaced by {"at": their number among `arrays`}.
struct LiftedJson {
  LiftedJson(std::string_view content, Lease& lease);

  Json rest;
  std::vector<std::string_view> arrays;
};

/// Fills the tensor, which has its type and shape. The array may be nested.
void read_values(std::string_view array, AnyTensor& tensor, Lease& lease);
/// As a flat array. What is not finite is written as Python does.
void write_values(const TensorView& tensor, std::string& json);
Index most_json_bytes(const TensorView& tensor);

/// Of a body that is small, and must be an object if it is not empty.
Json parse_object(std::string_view body, Index most_bytes);

}  // namespace tilewise::serve
