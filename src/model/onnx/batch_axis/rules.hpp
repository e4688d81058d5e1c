#pragma once

#include "model/onnx/batch_axis/node.hpp"

// The allow-list. An operator that has no rule here rules out batching.

namespace tilewise::batch_axis {

struct Rule {
  /// Separated by spaces. An operator outside ONNX's domain is DOMAIN.TYPE.
  std::string_view types;
  void (*apply)(Node&);
};

std::span<const Rule> elementwise_rules();
std::span<const Rule> indexing_rules();
std::span<const Rule> layer_rules();
std::span<const Rule> shape_rules();

}  // namespace tilewise::batch_axis
