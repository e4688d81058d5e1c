// Operators that select, join, pad or resample along some axes.

#include <onnx/onnx_pb.h>

#include <algorithm>
#include <numeric>

#include "model/onnx/batch_axis/node.hpp"

namespace tilewise::batch_axis {
namespace {

// The listed axes, or else the first `count`.
std::vector<Index> axes_of(Node& node, Index input, Index count) {
  std::vector<Index> axes = node.integers("axes", input);
  if (axes.empty()) {
    axes.resize(count);
    std::iota(axes.begin(), axes.end(), 0);
  }
  for (Index& axis : axes) axis = normalized(axis, node.tensor(0).rank());
  return axes;
}

// Older opsets have an attribute in place of the input.
Sizes operand(Node& node, std::string_view name, Index input) {
  if (node.has(input)) return node.sizes(input);
  Sizes sizes;
  for (const Index number : node.integers(name)) sizes.push_back({number});
  return sizes;
}

Size sum_of(const Size& a, const Size& b, Symbols& symbols) {
  require(!a.has_batch() && !b.has_batch());
  if (b.is(0)) return a;
  Index sum = 0;
  const bool is_known =
      a.is_known() && b.is_known() && !__builtin_add_overflow(a.factor, b.factor, &sum);
  return is_known ? Size{sum} : symbols.fresh();
}

bool is_row_number(const Value& value) {
  return value.indices && value.indices->stride.is(1) && value.indices->bound.is(1);
}

void concat(Node& node) {
  const Value& first = node.tensor(0);
  const Index axis = inner_axis(first.shape, node.integer("axis", 0));
  Value result = {.shape = first.shape, .is_integer = first.is_integer};
  bool has_numbers = first.numbers.has_value();
  bool starts_with_row =
      is_row_number(first) && axis == first.rank() - 1 && first.shape[axis].is(1);
  for (Index i = 1; i < node.input_count(); ++i) {
    const Value& part = node.tensor(i);
    require(std::ranges::equal(first.shape, part.shape, {}, &Size::batch, &Size::batch));
    result.shape[axis] = sum_of(result.shape[axis], part.shape[axis], node.symbols);
    has_numbers = has_numbers && part.numbers;
    starts_with_row = starts_with_row && !part.depends_on_batch;
  }
  if (starts_with_row) result.indices = {{1}, {1}, true};
  if (has_numbers) {
    fill_numbers(result, [&](Coordinates place) {
      Index i = 0;
      for (; place[axis] >= node.tensor(i).shape[axis].factor; ++i)
        place[axis] -= node.tensor(i).shape[axis].factor;
      return number_at(node.tensor(i), place);
    });
  }
  node.add_output(std::move(result));
}

void split(Node& node) {
  Sizes shape = node.tensor(0).shape;
  const Index axis = inner_axis(shape, node.integer("axis", 0));
  const Sizes lengths = operand(node, "split", 1);
  const std::optional<Size> even = exact_quotient(shape[axis], {node.output_count});
  for (Index i = 0; i < node.output_count; ++i) {
    shape[axis] = lengths.empty() ? even.value_or(node.symbols.fresh()) : lengths.at(i);
    require(!shape[axis].has_batch());
    node.add_output({shape});
  }
}

struct Span {
  Size count;
  std::optional<Index> first;  // If it is known.
  Index step = 1;
};

Span sliced(const Size& side, const Size& start, const Size& end, const Size& step, Node& node) {
  constexpr Index kEndless = INT32_MAX;
  if (start.is(0) && step.is(1) && (end == side || (end.is_known() && end.factor >= kEndless)))
    return {side, 0};
  require(!side.has_batch() && !start.has_batch() && !end.has_batch() && !step.has_batch());
  if (!side.is_known() || !start.is_known() || !end.is_known() || !step.is_known())
    return {node.symbols.fresh()};
  const Index length = side.factor;
  require(length >= 0 && length < kEndless && !step.is(0));
  if (length == 0) return {side, 0};
  const Index stride = std::clamp(step.factor, -kEndless, kEndless);
  // ONNX Runtime takes this end for "to the first element", and the specification does not.
  require(stride > 0 || end.factor < kEndless);
  const auto within = [&](Index at, Index least) {
    return std::clamp(at < 0 ? at + length : at, least, stride > 0 ? length : length - 1);
  };
  const Index first = within(start.factor, 0);
  const Index last = within(end.factor, stride > 0 ? 0 : -1);
  const Index distance = std::max<Index>(stride > 0 ? last - first : first - last, 0);
  return {{ceil_div(distance, std::abs(stride))}, first, stride};
}

void slice(Node& node) {
  const Value& input = node.tensor(0);
  const Sizes starts = operand(node, "starts", 1);
  const Sizes ends = operand(node, "ends", 2);
  const Sizes steps = node.has(4) ? node.sizes(4) : Sizes(starts.size());
  const std::vector<Index> axes = axes_of(node, 3, std::ssize(starts));
  Value result = rearranged(input, input.shape);
  std::vector<Span> spans;
  for (size_t i = 0; i < axes.size(); ++i) {
    spans.push_back(sliced(input.shape[axes[i]], starts.at(i), ends.at(i), steps.at(i), node));
    result.shape[axes[i]] = spans.back().count;
  }
  if (input.numbers) {
    fill_numbers(result, [&](Coordinates place) {
      for (size_t i = 0; i < axes.size(); ++i)
        place[axes[i]] = spans[i].first.value() + place[axes[i]] * spans[i].step;
      return number_at(input, place);
    });
  }
  node.add_output(std::move(result));
}

// Whether each index along this batch axis lies in the part that belongs to the index's own row.
bool stays_in_row(const Value& data, const Size& side, const Value& indices) {
  if (!indices.indices || !indices.has_batch_axis() || !data.outer.is(1)) return false;
  const Size& stride = indices.indices->stride;
  const Size& bound = indices.indices->bound;
  const bool is_less = bound.is_known() && stride.is_known() && bound.factor < stride.factor;
  return side == Size::of_batch() * stride && (bound.is(1) || bound == stride || is_less);
}

void gather(Node& node) {
  const Value& data = node.tensor(0);
  const Value& indices = node.tensor(1);
  const Index axis = normalized(node.integer("axis", 0), data.rank());
  if (data.shape[axis].has_batch()) {
    require(stays_in_row(data, data.shape[axis], indices) && !indices.indices->is_first_coordinate);
    node.accept_own_row_indices(1);
  }
  Value result = {.shape = data.shape, .is_integer = data.is_integer};
  result.shape.insert(result.shape.erase(result.shape.begin() + axis), indices.shape.begin(),
                      indices.shape.end());
  if (data.numbers && data.rank() == 1 && indices.numbers &&
      std::ranges::all_of(*indices.numbers, &Size::is_known)) {
    fill_numbers(result, [&](const Coordinates& place) {
      return data.numbers->at(normalized(number_at(indices, place).factor, data.shape[0].factor));
    });
  }
  node.add_output(std::move(result));
}

// Along the other axes, an element comes from its own position in the data.
void gather_elements(Node& node) {
  const Value& data = node.tensor(0);
  const Value& indices = node.tensor(1);
  const Index axis = inner_axis(data.shape, node.integer("axis", 0));
  for (Index i = 0; i < data.rank(); ++i) {
    if (i != axis && (data.shape[i].has_batch() || indices.shape.at(i).has_batch()))
      require(data.shape[i] == indices.shape.at(i));
  }
  node.add_output({indices.shape});
}

void gather_nd(Node& node) {
  const Value& data = node.tensor(0);
  const Value& indices = node.tensor(1);
  const Index leading = node.integer("batch_dims", 0);
  const Size& depth = indices.shape.at(indices.rank() - 1);
  require(depth.is_known() && leading >= 0 && leading <= data.rank() && depth.factor > 0 &&
          depth.factor <= data.rank() - leading);
  for (Index i = 0; i < leading; ++i) require(data.shape[i].batch == indices.shape.at(i).batch);
  for (Index i = leading; i < leading + depth.factor; ++i) {
    if (!data.shape[i].has_batch()) continue;
    require(i == 0 && stays_in_row(data, data.shape[0], indices) &&
            (depth.is(1) || indices.indices->is_first_coordinate));
    node.accept_own_row_indices(1);
  }
  Sizes shape(indices.shape.begin(), indices.shape.end() - 1);
  shape.insert(shape.end(), data.shape.begin() + leading + depth.factor, data.shape.end());
  node.add_output({shape});
}

void one_hot(Node& node) {
  Sizes shape = node.tensor(0).shape;
  const Index axis = normalized(node.integer("axis", -1), std::ssize(shape) + 1);
  const Size& depth = node.sizes(1).at(0);
  require(!depth.has_batch());
  shape.insert(shape.begin() + axis, depth.is_known() ? depth : node.symbols.fresh());
  node.add_output({shape});
}

void pad(Node& node) {
  Sizes shape = node.tensor(0).shape;
  const Sizes pads = operand(node, "pads", 1);
  const std::vector<Index> axes = axes_of(node, 3, std::ssize(shape));
  for (size_t i = 0; i < axes.size(); ++i) {
    for (const Size& width : {pads.at(i), pads.at(axes.size() + i)}) {
      if (!width.is(0)) shape[axes[i]] = sum_of(shape[axes[i]], width, node.symbols);
    }
  }
  node.add_output({shape});
}

Sizes scales_of(Node& node) {
  const Index input = node.type == "Upsample" || node.opset < 11 ? 1 : 2;
  if (node.has(input)) return node.sizes(input);
  Sizes scales;
  if (const auto* given = node.attribute("scales")) {
    for (const float scale : given->floats()) scales.push_back(node.symbols.of_real(scale));
  }
  return scales;
}

void resize(Node& node) {
  const Value& input = node.tensor(0);
  if (input.has_batch_axis()) {
    // The two modes of TensorFlow's move an axis even at a scale of 1.
    require(!node.string_attribute("coordinate_transformation_mode", "").starts_with("tf_"));
    // With fewer axes, a neighbouring row is read with a weight of 0, which passes on a NaN.
    require(node.string_attribute("mode", "nearest") == "nearest" ||
            (input.rank() >= 4 && input.shape[0].has_batch()));
  }
  require(node.string_attribute("keep_aspect_ratio_policy", "stretch") == "stretch");
  const Sizes scales = scales_of(node);
  const Sizes& given = scales.empty() ? node.sizes(3) : scales;
  const std::vector<Index> axes = axes_of(node, -1, input.rank());
  Sizes shape = input.shape;
  for (size_t i = 0; i < axes.size(); ++i) {
    Size& side = shape[axes[i]];
    const Size& wanted = given.at(i);
    if (scales.empty() ? wanted == side : wanted.is(1)) continue;
    require(!side.has_batch() && !wanted.has_batch());
    side = scales.empty() ? wanted : wanted.is_known() ? side * wanted : node.symbols.fresh();
  }
  node.add_output({shape});
}

void grid_sample(Node& node) {
  const Sizes& image = node.tensor(0).shape;
  const Sizes& grid = node.tensor(1).shape;
  require_inner_from(image, 1);
  require_inner_from(grid, 1);
  require(image[0].batch == grid[0].batch);
  Sizes shape = {image[0], image[1]};
  shape.insert(shape.end(), grid.begin() + 1, grid.end() - 1);
  node.add_output({shape});
}

}  // namespace

std::span<const Rule> indexing_rules() {
  static constexpr Rule kRules[] = {{"Concat", concat},
                                    {"Split", split},
                                    {"Slice", slice},
                                    {"Gather", gather},
                                    {"GatherElements", gather_elements},
                                    {"GatherND", gather_nd},
                                    {"OneHot", one_hot},
                                    {"Pad", pad},
                                    {"Resize Upsample", resize},
                                    {"GridSample", grid_sample}};
  return kRules;
}

}  // namespace tilewise::batch_axis
