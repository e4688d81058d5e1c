// Operators that move no pixel or only join channels, and the arithmetic on short lists of numbers
// with which exporters compute sizes.

#include <cmath>

#include "graph/onnx/operators.hpp"

namespace tilewise {
namespace {

using Tensor = Lowering::Tensor;
using Number = Constant::Number;

Constant list_of(std::vector<Number> numbers, bool integral) {
  return {{std::ssize(numbers)}, nullptr, std::move(numbers), integral};
}

const Constant& list(const Lowering& on, size_t input) {
  if (on.constant(input).shape.size() > 1)
    on.refuse("on constants, it is supported only for lists");
  return on.constant(input);
}

std::vector<Number> numbers_of(const Constant& constant) {
  std::vector<Number> numbers(constant.size());
  for (Index i = 0; i < constant.size(); ++i) numbers[i] = constant[i];
  return numbers;
}

// The elements from `begin` to `end`, as a Python slice.
std::vector<Number> slice(const std::vector<Number>& all, Index begin, Index end) {
  const Index size = std::ssize(all);
  const auto place = [&](Index i) { return std::clamp<Index>(i < 0 ? i + size : i, 0, size); };
  return {all.begin() + place(begin), all.begin() + std::max(place(begin), place(end))};
}

void fold_constant(Lowering& on) {
  if (const auto* value = on.attribute("value"); value != nullptr && value->tensor)
    return on.yield(*value->tensor);
  for (const std::string_view name : {"value_int", "value_ints", "value_float", "value_floats"}) {
    if (on.attribute(name) == nullptr) continue;
    std::vector<Number> numbers;
    for (const double value : on.numbers(name)) numbers.push_back({value});
    Constant constant = list_of(numbers, name.starts_with("value_int"));
    if (!name.ends_with('s')) constant.shape.clear();
    return on.yield(constant);
  }
  on.refuse("its value is not a number");
}

void lower_shape(Lowering& on) {
  std::vector<Number> sides;
  if (on.is_constant(0)) {
    for (const Index side : on.constant(0).shape) sides.push_back({static_cast<double>(side)});
  } else {
    const Graph::Node& node = on[on.tensor(0)];
    sides = {{1},
             {static_cast<double>(node.channels)}};  // Samples never mix, so any batch is as one.
    for (int a = on.first_axis(); a <= kX; ++a)
      sides.push_back({static_cast<double>(node.extent[a]), true});
    sides.resize(on.tensor(0).dimensions);
  }
  on.yield(
      list_of(slice(sides, on.integer("start", 0), on.integer("end", std::ssize(sides))), true));
}

void fold_gather(Lowering& on) {
  const Constant& from = list(on, 0);
  Constant result{.shape = on.constant(1).shape, .integral = from.integral};
  for (const Index i : on.integers("", 1)) {
    if (i < -from.size() || i >= from.size()) on.refuse(text("its index {} is out of range", i));
    result.numbers.push_back(from[floor_mod(i, from.size())]);
  }
  on.yield(result);
}

// One axis of a rearranged constant. Its stride counts elements of the original.
struct Stretch {
  Index count;
  Index stride;
};

std::vector<Stretch> stretches_of(const Constant& constant) {
  std::vector<Stretch> axes(constant.shape.size());
  Index stride = 1;
  for (auto a = std::ssize(axes) - 1; a >= 0; stride *= constant.shape[a--])
    axes[a] = {constant.shape[a], stride};
  return axes;
}

Constant rearranged(const Constant& from, Index first, const std::vector<Stretch>& axes) {
  Constant result{.integral = from.integral};
  Index count = 1;
  for (const Stretch& axis : axes) count *= result.shape.emplace_back(axis.count);
  std::vector<float> floats;
  for (Index i = 0; i < count; ++i) {
    Index at = first;
    Index rest = i;
    for (auto axis = axes.rbegin(); axis != axes.rend(); rest /= axis++->count)
      at += rest % axis->count * axis->stride;
    from.floats ? floats.push_back((*from.floats)[at]) : result.numbers.push_back(from[at]);
  }
  return from.floats ? Constant::of_floats(result.shape, std::move(floats)) : result;
}

void fold_slice(Lowering& on) {
  const auto starts = on.integers("starts", 1);
  const auto ends = on.integers("ends", 2);
  const auto listed = on.integers("axes", 3);
  const auto steps = on.integers("", 4);
  std::vector<Stretch> axes = stretches_of(on.constant(0));
  Index first = 0;
  for (size_t i = 0; i < starts.size(); ++i) {
    const Index a = i < listed.size() ? listed[i] : static_cast<Index>(i);
    const Index step = i < steps.size() ? steps[i] : 1;
    if (i >= ends.size() || step == 0 || a < -std::ssize(axes) || a >= std::ssize(axes)) {
      on.refuse("its ends, axes or steps are wrong");
    }
    Stretch& axis = axes[floor_mod(a, std::ssize(axes))];
    if (axis.count == 0) continue;
    const Index back = step < 0 ? 1 : 0;
    const auto place = [&](Index at, Index least) {
      return std::clamp<Index>(at < 0 ? at + axis.count : at, least, axis.count - back);
    };
    const Index begin = place(starts[i], 0);
    const Index distance = (place(ends[i], -back) - begin) * (step < 0 ? -1 : 1);
    const Index count = std::max<Index>(ceil_div(distance, std::abs(step)), 0);
    first += begin * axis.stride;
    axis = {count, count > 1 ? axis.stride * step : 0};
  }
  on.yield(rearranged(on.constant(0), first, axes));
}

void fold_transpose(Lowering& on) {
  const std::vector<Stretch> given = stretches_of(on.constant(0));
  std::vector<Index> all(given.size());
  std::iota(all.rbegin(), all.rend(), 0);
  const std::vector<Index> order = on.attribute("perm") != nullptr ? on.integers("perm") : all;
  if (!std::ranges::is_permutation(order, all)) on.refuse(text("its perm is {}", join(order)));
  std::vector<Stretch> axes(given.size());
  std::ranges::transform(order, axes.begin(), [&](Index a) { return given[a]; });
  on.yield(rearranged(on.constant(0), 0, axes));
}

void fold_constant_of_shape(Lowering& on) {
  constexpr Index kLongestList = 65536;
  const std::vector<Index> shape = on.integers("", 0);
  if (shape.size() != 1 || shape[0] < 0 || shape[0] > kLongestList)
    on.refuse("it is supported only for short lists");
  const auto* value = on.attribute("value");
  const bool given = value != nullptr && value->tensor && value->tensor->size() == 1;
  on.yield(list_of(std::vector(shape[0], given ? (*value->tensor)[0] : Number{}),
                   given && value->tensor->integral));
}

void fold_concat(Lowering& on) {
  std::vector<Number> all;
  for (size_t i = 0; i < on.input_count(); ++i) {
    for (const Number number : numbers_of(list(on, i))) all.push_back(number);
  }
  on.yield(list_of(all, list(on, 0).integral));
}

void lower_concat(Lowering& on) {
  if (on.axis(1, on.tensor(0).dimensions) != 1)
    on.refuse("it is supported only along the channels");
  std::vector<Tensor> inputs;
  int channels = 0;
  for (size_t i = 0; i < on.input_count(); ++i) {
    inputs.push_back(on.tensor(i));
    channels += on[inputs.back()].channels;
  }
  const Tensor joined = on.add(Concat{}, inputs, channels);
  for (const Tensor input : inputs) {
    if (on[input].extent != on[joined].extent) on.refuse("it joins an image and a single pixel");
  }
  on.yield(joined);
}

// The shape that a Reshape, Squeeze, Unsqueeze or Flatten makes of `shape`.
std::vector<Index> reshaped(const Lowering& on, std::vector<Index> shape) {
  const auto product = [](auto begin, auto end) {
    return std::accumulate(begin, end, Index{1}, std::multiplies{});
  };
  const Index count = product(shape.begin(), shape.end());
  if (on.type() == "Flatten") {
    const auto cut = shape.begin() + std::clamp<Index>(on.axis(1, static_cast<int>(shape.size())),
                                                       0, std::ssize(shape));
    return {product(shape.begin(), cut), product(cut, shape.end())};
  }
  std::vector<Index> listed = on.integers("axes", 1);
  if (on.type() == "Reshape") {
    double known = 1;
    for (size_t i = 0; i < listed.size(); ++i) {
      if (listed[i] == 0 && i < shape.size()) listed[i] = shape[i];
      known *= static_cast<double>(std::abs(listed[i]));
    }
    const Index rest = known >= 1 ? static_cast<Index>(static_cast<double>(count) / known) : 0;
    const auto free = std::ranges::find(listed, -1);
    if (free != listed.end()) *free = rest;
    if (known * static_cast<double>(free != listed.end() ? rest : 1) !=
            static_cast<double>(count) ||
        std::ranges::any_of(listed, [](Index side) { return side < 0; })) {
      on.refuse(
          text("it cannot turn {} into {}", join(shape, " x "), join(on.integers("", 1), " x ")));
    }
    return listed;
  }
  const bool adds = on.type() == "Unsqueeze";
  const Index dimensions = std::ssize(shape) + (adds ? std::ssize(listed) : 0);
  if (listed.empty() && !adds) std::erase(shape, 1);
  for (Index& axis : listed) axis += axis < 0 ? dimensions : 0;
  std::ranges::sort(listed);
  if (!adds) std::ranges::reverse(listed);
  for (const Index axis : listed) {
    if (axis < 0 || axis > std::ssize(shape) ||
        (!adds && (axis == std::ssize(shape) || shape[axis] != 1))) {
      on.refuse(text("its axis {} does not fit the shape {}", axis, join(shape, " x ")));
    }
    adds ? shape.insert(shape.begin() + axis, 1) : shape.erase(shape.begin() + axis);
  }
  return shape;
}

void fold_reshape(Lowering& on) {
  Constant result = on.constant(0);
  result.shape = reshaped(on, result.shape);
  on.yield(result);
}

// After global pooling, a reshape only adds or drops axes of length 1.
void lower_reshape(Lowering& on) {
  const Tensor input = on.tensor(0);
  if (!on[input].global)
    on.refuse("it is supported only after global pooling, as it would fix the size");
  std::vector<Index> shape(input.dimensions, 1);
  shape[1] = on[input].channels;
  const std::vector<Index> asked = on.type() == "Reshape" ? on.integers("", 1) : shape;
  if (!asked.empty() && asked[0] == on.exported_batch()) shape[0] = asked[0];
  shape = reshaped(on, shape);
  if (shape.size() < 2 || shape[1] != on[input].channels)
    on.refuse("it moves the channels to another axis");
  on.yield(Tensor{input.node, static_cast<int>(shape.size())});
}

constexpr int kOnnxFloat = 1;

template <class Function>
void fold_each(Lowering& on, bool integral, Function function) {
  Constant result{on.constant(0).shape, nullptr, numbers_of(on.constant(0)), integral};
  for (Number& number : result.numbers) number.value = function(number.value);
  on.yield(result);
}

void fold_cast(Lowering& on) {
  constexpr int kOnnxDouble = 11;
  const Index to = on.integer("to", kOnnxFloat);
  const bool integral = to != kOnnxFloat && to != kOnnxDouble;
  if (!integral && !on.constant(0).integral) return on.yield(on.constant(0));
  fold_each(on, integral, [](double value) { return std::trunc(value); });
}

void pass_on(Lowering& on) {
  if (on.integer("to", kOnnxFloat) != kOnnxFloat) on.refuse("images must stay float32");
  on.yield(on.tensor(0));
}

constexpr Operator kOperators[] = {
    {"Identity", pass_on, [](Lowering& on) { on.yield(on.constant(0)); }},
    {"Dropout", pass_on},
    {"Cast", pass_on, fold_cast},
    {"Concat", lower_concat, fold_concat},
    {"Reshape", lower_reshape, fold_reshape},
    {"Flatten", lower_reshape, fold_reshape},
    {"Squeeze", lower_reshape, fold_reshape},
    {"Unsqueeze", lower_reshape, fold_reshape},
    {"Shape", lower_shape},
    {"Constant", nullptr, fold_constant},
    {"ConstantOfShape", nullptr, fold_constant_of_shape},
    {"Transpose", nullptr, fold_transpose},
    {"Gather", nullptr, fold_gather},
    {"Slice", nullptr, fold_slice},
    {"Floor", nullptr,
     [](Lowering& on) { fold_each(on, false, [](double v) { return std::floor(v); }); }},
    {"Ceil", nullptr,
     [](Lowering& on) { fold_each(on, false, [](double v) { return std::ceil(v); }); }},
};

}  // namespace

void fold_arithmetic(Lowering& on) {
  const Constant& left = on.constant(0);
  const Constant& right = on.constant(1);
  if (left.size() != 1 && right.size() != 1 && left.shape != right.shape) {
    on.refuse("on constants, it is supported only for equal shapes or a single number");
  }
  const bool right_leads =
      left.size() == 1 && (right.size() != 1 || right.shape.size() > left.shape.size());
  const Constant& leading = right_leads ? right : left;
  Constant result{.shape = leading.shape, .integral = left.integral};
  for (Index i = 0; i < leading.size(); ++i) {
    const Number a = left[i % left.size()];
    const Number b = right[i % right.size()];
    if (on.type() == "Div" && !a.measured && b.measured && on.exported() != nullptr &&
        on.exported()->nodes.front().extent != on.graph().nodes.front().extent) {
      on.refuse(text("the size {} is baked into it, as opsets before 11 do", a.value));
    }
    const double value = on.type() == "Add"   ? a.value + b.value
                         : on.type() == "Sub" ? a.value - b.value
                         : on.type() == "Mul" ? a.value * b.value
                                              : a.value / b.value;
    result.numbers.push_back(
        {left.integral ? std::trunc(value) : static_cast<float>(value), a.measured || b.measured});
  }
  on.yield(result);
}

std::span<const Operator> shape_operators() { return kOperators; }

}  // namespace tilewise
