#include "model/onnx/batch_axis/node.hpp"

#include <onnx/onnx_pb.h>

#include <algorithm>

namespace tilewise::batch_axis {

Node::Node(const onnx::NodeProto& proto, std::vector<const Value*> inputs, Attributes attributes,
           int version, Symbols& source)
    : type(proto.op_type()),
      output_count(proto.output_size()),
      opset(version),
      symbols(source),
      inputs_(std::move(inputs)),
      uses_(inputs_.size()),
      attributes_(std::move(attributes)) {}

const Value& Node::use(Index input, Use how) {
  require(has(input));
  uses_[input] = how;
  return *inputs_[input];
}

const Value& Node::shared(Index input) const {
  require(has(input) && !inputs_[input]->has_batch_axis());
  return *inputs_[input];
}

std::vector<Index> Node::integers(std::string_view name, Index input) {
  if (const onnx::AttributeProto* given = attribute(name))
    return {given->ints().begin(), given->ints().end()};
  std::vector<Index> numbers;
  if (input < 0 || !has(input)) return numbers;
  for (const Size& size : sizes(input)) {
    require(size.is_known());
    numbers.push_back(size.factor);
  }
  return numbers;
}

const onnx::AttributeProto* Node::attribute(std::string_view name) const {
  const auto found = attributes_.find(name);
  return found != attributes_.end() ? found->second : nullptr;
}

Index Node::integer(std::string_view name, Index otherwise) const {
  const onnx::AttributeProto* given = attribute(name);
  return given != nullptr ? given->i() : otherwise;
}

std::string Node::string_attribute(std::string_view name, std::string_view otherwise) const {
  const onnx::AttributeProto* given = attribute(name);
  return given != nullptr ? given->s() : std::string(otherwise);
}

void Node::add_reshaped_output(Value value) {
  is_reshaped_ = true;
  add_output(std::move(value));
}

std::vector<Value> Node::finish() {
  constexpr Index kMostAxes = 32;
  std::optional<Size> outer;  // Of the inputs that have rows.
  bool depends_on_batch = false;
  for (Index i = 0; i < input_count(); ++i) {
    if (!has(i) || uses_[i] == Use::description) continue;
    const Value& input = *inputs_[i];
    depends_on_batch =
        depends_on_batch || (input.depends_on_batch && uses_[i] != Use::own_row_indices);
    if (!input.has_batch_axis()) continue;
    require(uses_[i] != Use::shared && outer.value_or(input.outer) == input.outer);
    outer = input.outer;
  }
  for (Value& output : outputs_) {
    const auto batch_axes = std::ranges::count_if(output.shape, &Size::has_batch);
    require(output.rank() <= kMostAxes && (batch_axes == 1 || (batch_axes == 0 && !outer)));
    for (const Size& side : output.shape)
      require(!side.has_batch() || (side.batch == Size::Batch::linear && side.factor > 0));
    if (!is_reshaped_) output.outer = outer.value_or(Size{1});
    output.depends_on_batch = output.numbers
                                  ? std::ranges::any_of(*output.numbers, &Size::has_batch)
                                  : output.depends_on_batch || depends_on_batch;
    output = symbols.with_numbers(std::move(output));
  }
  return std::move(outputs_);
}

Index normalized(Index axis, Index rank) {
  require(axis >= -rank && axis < rank);
  return axis < 0 ? axis + rank : axis;
}

Index inner_axis(const Sizes& shape, Index axis) {
  axis = normalized(axis, std::ssize(shape));
  require(!shape[axis].has_batch());
  return axis;
}

void require_inner_from(const Sizes& shape, Index first) {
  for (Index axis = normalized(first, std::ssize(shape)); axis < std::ssize(shape); ++axis)
    require(!shape[axis].has_batch());
}

Sizes broadcast(Sizes a, Sizes b, Symbols& symbols) {
  if (a.size() < b.size()) std::swap(a, b);
  b.insert(b.begin(), a.size() - b.size(), Size{1});
  for (size_t i = 0; i < a.size(); ++i) {
    if (a[i] == b[i] || b[i].is(1)) continue;
    if (a[i].is(1)) {
      a[i] = b[i];
    } else if (a[i].has_batch() || b[i].has_batch()) {
      // Neither is 1 in a batch, so the run fails unless they are equal.
      require(a[i].batch == b[i].batch);
    } else if (!a[i].is_known()) {
      a[i] = b[i].is_known() ? b[i] : symbols.fresh();
    }
  }
  return a;
}

Value rearranged(const Value& from, Sizes shape) {
  Value value = {.shape = std::move(shape), .is_integer = from.is_integer};
  if (from.indices && !from.indices->is_first_coordinate) value.indices = from.indices;
  return value;
}

}  // namespace tilewise::batch_axis
