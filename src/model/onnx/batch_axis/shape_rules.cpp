// Operators that make tensors, read their shapes, or change those.

#include <onnx/onnx_pb.h>

#include <algorithm>

#include "model/onnx/batch_axis/node.hpp"

namespace tilewise::batch_axis {
namespace {

Value vector_of(Sizes numbers, bool is_integer) {
  return {.shape = {{std::ssize(numbers)}}, .numbers = numbers, .is_integer = is_integer};
}

void constant(Node& node) {
  if (const auto* tensor = node.attribute("value"))
    return node.add_output(node.symbols.constant(tensor->t()));
  if (const auto* one = node.attribute("value_int"))
    return node.add_output({.numbers = Sizes{{one->i()}}, .is_integer = true});
  if (const auto* one = node.attribute("value_float"))
    return node.add_output({.numbers = Sizes{node.symbols.of_real(one->f())}});
  Sizes numbers;
  const auto* reals = node.attribute("value_floats");
  require(reals != nullptr || node.attribute("value_ints") != nullptr);
  if (reals != nullptr) {
    for (const float real : reals->floats()) numbers.push_back(node.symbols.of_real(real));
  }
  for (const Index integer : node.integers("value_ints")) numbers.push_back({integer});
  node.add_output(vector_of(std::move(numbers), reals == nullptr));
}

void constant_of_shape(Node& node) {
  const auto* given = node.attribute("value");
  const Value element =
      given != nullptr ? node.symbols.constant(given->t()) : Value{.numbers = Sizes{{0}}};
  Value result = {.shape = node.sizes(0), .is_integer = element.is_integer};
  fill_numbers(result, [&](const Coordinates&) { return element.numbers.value().at(0); });
  node.add_output(std::move(result));
}

void range(Node& node) {
  const Size& start = node.sizes(0).at(0);
  const Size& limit = node.sizes(1).at(0);
  const Size& step = node.sizes(2).at(0);
  Value result = {.shape = {limit}, .is_integer = node.shared(0).is_integer};
  if (!result.is_integer || !start.is(0) || !step.is(1)) {
    require(!start.has_batch() && !limit.has_batch() && !step.has_batch());
    result.shape = {node.symbols.fresh()};
  } else if (limit.has_batch()) {
    require(limit == Size::of_batch());
    result.depends_on_batch = true;
    result.indices = {{1}, {1}};
  } else {
    require(limit.factor >= 0);
    result.indices = {{0}, limit};
    fill_numbers(result, [](const Coordinates& place) { return Size{place[0]}; });
  }
  node.add_output(std::move(result));
}

void read_shape(Node& node) {
  const Sizes& shape = node.shape_of(0);
  const Index rank = std::ssize(shape);
  const auto within = [&](Index at) { return std::clamp<Index>(at < 0 ? at + rank : at, 0, rank); };
  const Index start = within(node.integer("start", 0));
  const Index end = std::max(within(node.integer("end", rank)), start);
  node.add_output(vector_of({shape.begin() + start, shape.begin() + end}, true));
}

void read_size(Node& node) {
  node.add_output({.numbers = Sizes{product(node.shape_of(0))}, .is_integer = true});
}

Size count_before_batch_axis(const Sizes& shape) {
  return product({shape.begin(), std::ranges::find_if(shape, &Size::has_batch)});
}

// In memory a tensor is [before, N, after], whatever its shape. So N must lie within the new batch
// axis, and not straddle it and a neighbour.
void yield_in_shape(Node& node, Sizes shape) {
  const Value& input = node.tensor(0);
  Value result = rearranged(input, std::move(shape));
  require(result.has_batch_axis() == input.has_batch_axis());
  if (input.has_batch_axis()) {
    const Size before = count_before_batch_axis(input.shape) * input.outer;
    result.outer = exact_quotient(before, count_before_batch_axis(result.shape)).value();
    const Size& side = *std::ranges::find_if(result.shape, &Size::has_batch);
    require(exact_quotient(side, result.outer).has_value());
  }
  if (input.numbers && result.small_count() == std::ssize(*input.numbers))
    result.numbers = input.numbers;
  node.add_reshaped_output(std::move(result));
}

void reshape(Node& node) {
  const Sizes& from = node.tensor(0).shape;
  Sizes shape = node.sizes(1);
  for (size_t i = 0; i < shape.size(); ++i) {
    if (shape[i].is(0) && node.integer("allowzero", 0) == 0) shape[i] = from.at(i);
  }
  if (const auto rest = std::ranges::find(shape, Size{-1}); rest != shape.end()) {
    *rest = {1};
    const Size stated = product(shape);
    const std::optional<Size> quotient = exact_quotient(product(from), stated);
    require(quotient || stated.batch == product(from).batch);
    *rest = quotient ? *quotient : node.symbols.fresh();
  }
  yield_in_shape(node, std::move(shape));
}

void flatten(Node& node) {
  const std::span<const Size> from = node.tensor(0).shape;
  const Index given = node.integer("axis", 1);
  const Index axis = given == std::ssize(from) ? given : normalized(given, std::ssize(from));
  yield_in_shape(node, {product(from.first(axis)), product(from.subspan(axis))});
}

// Without axes it drops each dimension of 1, and so the batch axis of a lone row.
void squeeze(Node& node) {
  const Sizes& from = node.tensor(0).shape;
  std::vector<Index> axes = node.integers("axes", 1);
  for (Index& axis : axes) axis = inner_axis(from, axis);
  Sizes shape;
  for (Index i = 0; i < std::ssize(from); ++i) {
    require(!axes.empty() || from[i].is_known());
    if (axes.empty() ? !from[i].is(1) : std::ranges::count(axes, i) == 0) shape.push_back(from[i]);
  }
  Value result = rearranged(node.tensor(0), std::move(shape));
  result.numbers = node.tensor(0).numbers;
  node.add_output(std::move(result));
}

void unsqueeze(Node& node) {
  Sizes shape = node.tensor(0).shape;
  std::vector<Index> axes = node.integers("axes", 1);
  for (Index& axis : axes) axis = normalized(axis, std::ssize(shape) + std::ssize(axes));
  std::ranges::sort(axes);
  for (const Index axis : axes) {
    require(axis <= std::ssize(shape));
    shape.insert(shape.begin() + axis, Size{1});
  }
  yield_in_shape(node, std::move(shape));
}

void transpose(Node& node) {
  const Value& input = node.tensor(0);
  std::vector<Index> order = node.integers("perm");
  if (order.empty()) {
    for (Index axis = input.rank() - 1; axis >= 0; --axis) order.push_back(axis);
  }
  require(std::ssize(order) == input.rank());
  Value result = rearranged(input, {});
  for (const Index axis : order) result.shape.push_back(input.shape.at(axis));
  if (input.numbers) {
    fill_numbers(result, [&](const Coordinates& place) {
      Coordinates source(place.size());
      for (size_t i = 0; i < place.size(); ++i) source[order[i]] = place[i];
      return number_at(input, source);
    });
  }
  node.add_output(std::move(result));
}

void expand(Node& node) {
  const Value& input = node.tensor(0);
  Value result = rearranged(input, broadcast(input.shape, node.sizes(1), node.symbols));
  if (input.numbers)
    fill_numbers(result, [&](const Coordinates& place) { return number_at(input, place); });
  node.add_output(std::move(result));
}

void tile(Node& node) {
  Sizes shape = node.tensor(0).shape;
  const Sizes& repeats = node.sizes(1);
  for (size_t i = 0; i < shape.size(); ++i) {
    require(!shape[i].has_batch() || repeats.at(i).is(1));
    shape[i] = shape[i] * repeats.at(i);
  }
  node.add_output({shape});
}

void move_blocks(Node& node) {
  Sizes shape = node.tensor(0).shape;
  require_inner_from(shape, 1);
  const Size block = {node.integer("blocksize", 1)};
  const auto scale = [&](Size& side, const Size& by, bool grows) {
    side = grows ? side * by : exact_quotient(side, by).value_or(node.symbols.fresh());
  };
  const bool is_to_space = node.type == "DepthToSpace";
  scale(shape.at(1), block * block, !is_to_space);
  for (const int axis : {2, 3}) scale(shape.at(axis), block, is_to_space);
  node.add_output({shape});
}

}  // namespace

std::span<const Rule> shape_rules() {
  static constexpr Rule kRules[] = {{"Constant", constant},
                                    {"ConstantOfShape", constant_of_shape},
                                    {"Range", range},
                                    {"Shape", read_shape},
                                    {"Size", read_size},
                                    {"Reshape", reshape},
                                    {"Flatten", flatten},
                                    {"Squeeze", squeeze},
                                    {"Unsqueeze", unsqueeze},
                                    {"Transpose", transpose},
                                    {"Expand", expand},
                                    {"Tile", tile},
                                    {"DepthToSpace SpaceToDepth", move_blocks}};
  return kRules;
}

}  // namespace tilewise::batch_axis
