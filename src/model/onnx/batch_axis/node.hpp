#pragma once

#include <map>
#include <string>

#include "model/onnx/batch_axis/value.hpp"

namespace onnx {
class AttributeProto;
class NodeProto;
}  // namespace onnx

namespace tilewise::batch_axis {

using Attributes = std::map<std::string, const onnx::AttributeProto*, std::less<>>;

/// A node as its rule sees it. A rule infers the shapes of the outputs, and throws Unproven if the
/// operator works along the batch axis. An input that it does not ask for must be shared: the same
/// for all rows (samples) of a batch.
class Node {
 public:
  /// An input that is left out is null.
  Node(const onnx::NodeProto& proto, std::vector<const Value*> inputs, Attributes attributes,
       int version, Symbols& source);

  Index input_count() const { return std::ssize(inputs_); }
  bool has(Index input) const { return input < input_count() && inputs_[input] != nullptr; }
  /// An input whose batch axis the rule carries to the outputs.
  const Value& tensor(Index input) { return use(input, Use::tensor); }
  const Value& shared(Index input) const;
  /// As `tensor`, for indices that the rule has shown to stay within their own row.
  void accept_own_row_indices(Index input) { use(input, Use::own_row_indices); }
  /// An input whose elements do not reach the outputs.
  const Sizes& shape_of(Index input) { return use(input, Use::description).shape; }
  /// The elements of an input that gives sizes or positions. They may depend on the batch size.
  const Sizes& sizes(Index input) { return use(input, Use::description).numbers.value(); }
  /// Known numbers, from the attribute if there is one, else from the input. Empty without either.
  std::vector<Index> integers(std::string_view name, Index input = -1);

  /// Returns null if the attribute is missing.
  const onnx::AttributeProto* attribute(std::string_view name) const;
  Index integer(std::string_view name, Index otherwise) const;
  std::string string_attribute(std::string_view name, std::string_view otherwise) const;

  /// Adds the next output.
  void add_output(Value value) { outputs_.push_back(std::move(value)); }
  /// Adds the next output, whose `Value::outer` the rule has set.
  void add_reshaped_output(Value value);
  /// Checks what holds for every operator, and completes the outputs.
  std::vector<Value> finish();

  const std::string& type;
  const Index output_count;
  const int opset;
  Symbols& symbols;

 private:
  enum class Use { shared, tensor, own_row_indices, description };

  const Value& use(Index input, Use how);

  std::vector<const Value*> inputs_;
  std::vector<Use> uses_;
  Attributes attributes_;
  std::vector<Value> outputs_;
  bool is_reshaped_ = false;
};

/// Maps an axis that may count from the end to the range 0 to rank - 1.
Index normalized(Index axis, Index rank);
/// As `normalized`, for an axis that an operator works along, and so must not be the batch axis.
Index inner_axis(const Sizes& shape, Index axis);
/// Requires that none from `first` on is the batch axis.
void require_inner_from(const Sizes& shape, Index first);
/// Broadcasts by NumPy's rule. The batch axis may be paired only with itself, or with a dimension
/// of 1.
Sizes broadcast(Sizes a, Sizes b, Symbols& symbols);
/// Returns the same elements in another shape or order, without their known values.
Value rearranged(const Value& from, Sizes shape);

// The allow-list. An operator that has no rule here rules out batching.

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
