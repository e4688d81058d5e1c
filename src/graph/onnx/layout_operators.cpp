// Operators that reshape, select or join, and compute nothing.

#include "graph/onnx/arrange.hpp"
#include "graph/onnx/operators.hpp"

namespace tilewise {
namespace {

Tensor reshaped_to(const Lowering& on, const Tensor& input, const std::vector<Index>& shape) {
  const auto result = reshape(input, shape);
  if (const auto* tensor = std::get_if<Tensor>(&result)) return *tensor;
  const std::string problem =
      text("it cannot turn {} into {}", join(input.shape(), " x "), join(shape, " x "));
  if (const std::optional<int> axis = std::get<Misfit>(result).axis) on.mismatch(*axis, problem);
  on.refuse(problem);
}

// Sizes that were baked in at the export stand for the axes that they were then.
void lower_reshape(Lowering& on) {
  const Tensor input = on.tensor(0);
  std::vector<Index> shape = input.shape();
  if (on.type() == "Reshape" && !on.is_measured(1) && !on[input.node].global) {
    if (const Tensor* then = on.output_as_exported()) {
      if (const std::optional<Tensor> now = then->over(on.graph(), input.node))
        return on.yield(*now);
    }
    const std::vector<Index> asked = on.integers("", 1);
    const bool has_free_side = std::ranges::min(asked.empty() ? shape : asked) < 1;
    if (!has_free_side && !std::holds_alternative<Tensor>(reshape(input, asked)) &&
        on.exported_batch() == 1) {
      on.refuse(text("the shape {} is baked into it, and its input is {}", join(asked, " x "),
                     join(shape, " x ")));
    }
  }
  on.yield(reshaped_to(on, input, shape_after(on, shape, on.exported_batch())));
}

Tensor transposed(const Tensor& input, std::span<const Index> order) {
  Tensor result{input.node};
  for (const Index axis : order) result.sides.push_back(input.sides[axis]);
  return result;
}

void lower_transpose(Lowering& on) {
  const Tensor input = on.tensor(0);
  on.yield(transposed(input, permutation(on, input.dimensions())));
}

// Both are a reshape, a transposition and a reshape.
template <bool kToSpace>
void lower_blocks(Lowering& on) {
  const Tensor input = Tensor::of(on.graph(), on.image(0));
  const Index block = on.integer("blocksize", 0);
  const std::vector<Index> sides = input.shape();
  if (on.rank() != 2 || block < 1 || block > 1024) on.refuse(text("its block size is {}", block));
  const Index square = block * block;
  const auto [channels, height, width] = std::array{sides[1], sides[2], sides[3]};
  const auto through = [&](const std::vector<Index>& split, const std::vector<Index>& order,
                           const std::vector<Index>& joined) {
    on.yield(reshaped_to(on, transposed(reshaped_to(on, input, split), order), joined));
  };
  if (!kToSpace) {
    if (height % block != 0 || width % block != 0)
      on.mismatch(height % block != 0 ? kY : kX, text("its blocks are {} long", block));
    return through({1, channels, height / block, block, width / block, block}, {0, 3, 5, 1, 2, 4},
                   {1, channels * square, height / block, width / block});
  }
  if (channels % square != 0)
    on.refuse(text("{} channels do not make blocks of {}", channels, block));
  const std::vector<Index> result = {1, channels / square, height * block, width * block};
  if (on.word("mode", "DCR") == "CRD")
    return through({1, channels / square, block, block, height, width}, {0, 1, 4, 2, 5, 3}, result);
  through({1, block, block, channels / square, height, width}, {0, 3, 4, 1, 5, 2}, result);
}

// With this axis as the slowest of the channels.
std::vector<Index> leading(const Tensor& tensor, Index axis) {
  std::vector<Index> axes = tensor.others({&axis, 1});
  axes.insert(axes.begin(), axis);
  return axes;
}

Tensor picked(Lowering& on, Tensor tensor, Index axis, std::span<const Index> positions) {
  if (has_space(tensor.sides[axis])) on.refuse("it picks pixels by their number");
  if (positions.empty()) on.refuse("its result is empty");
  const std::vector<int> firsts = channels_of(tensor.sides[axis]);
  const std::vector<int> rest = channels_of(tensor.joined(tensor.others({&axis, 1})));
  std::vector<int> channels;
  channels.reserve(positions.size() * rest.size());
  for (const Index position : positions) {
    for (const int offset : rest) channels.push_back(firsts[position] + offset);
  }
  tensor.node = gathered(on, tensor.node, std::move(channels));
  tensor.sides[axis] = {{Factor::kChannels, std::ssize(positions)}};
  tensor.number_channels(leading(tensor, axis));
  return tensor;
}

Tensor cut(Lowering& on, const Tensor& given, Index axis, const Stretch& stretch) {
  if (stretch.count == size_of(given.sides[axis]) && (stretch.step == 1 || stretch.count == 1))
    return given;
  const Tensor tensor = settled(on, given);
  if (const std::optional<int> along = spatial_axis(tensor.sides[axis])) {
    if (stretch.step < 1) on.refuse("it mirrors the image");
    const Interval span = {stretch.first, stretch.first + stretch.count * stretch.step};
    return tensor.over(on.graph(), sliced(on, tensor.node, *along, span, stretch.step)).value();
  }
  if (has_space(tensor.sides[axis])) on.refuse("it cuts an axis that joins several of the image's");
  std::vector<Index> positions(stretch.count);
  for (Index i = 0; i < stretch.count; ++i) positions[i] = stretch.first + i * stretch.step;
  return picked(on, tensor, axis, positions);
}

// An end that was baked in at the export keeps its distance from the image's edge.
void lower_slice(Lowering& on) {
  Tensor tensor = on.tensor(0);
  const Tensor* then = on.input_as_exported(0);
  const bool baked = then != nullptr && (!on.has_input(2) || !on.is_measured(2));
  for (Cut cutting : read_cuts(on, tensor.dimensions())) {
    const Side& side = tensor.sides[cutting.axis];
    const Index size = size_of(side);
    if (baked && spatial_axis(side) && cutting.end > 0 && cutting.step > 0)
      cutting.end += size - size_of(then->sides[cutting.axis]);
    tensor = cut(on, tensor, cutting.axis, cutting.of(size));
  }
  on.yield(tensor);
}

void lower_split(Lowering& on) {
  const Tensor input = on.tensor(0);
  const Index axis = on.axis(0, input.dimensions());
  const Index size = size_of(input.sides[axis]);
  const auto count = static_cast<Index>(on.output_count());
  std::vector<Index> lengths = on.integers("split", 1);
  if (lengths.empty()) {
    lengths.assign(count, ceil_div(size, count));
    lengths.back() = size - (count - 1) * lengths.front();
  }
  Index first = 0;
  for (Index i = 0; i < count; first += lengths[i++]) {
    if (std::ssize(lengths) != count || lengths[i] < 1 || lengths[i] > size - first)
      on.refuse(text("it splits {} into {}", size, join(lengths)));
    on.yield(cut(on, input, axis, {first, lengths[i], 1}), i);
  }
}

void lower_gather(Lowering& on) {
  const Tensor input = on.tensor(0);
  const Index axis = on.axis(0, input.dimensions());
  const Index size = size_of(input.sides[axis]);
  std::vector<Index> positions = on.integers("", 1);
  for (Index& position : positions) {
    if (position < -size || position >= size)
      on.refuse(text("its index {} is out of range", position));
    position = floor_mod(position, size);
  }
  std::vector<Index> shape = input.shape();
  const std::vector<Index>& added = on.constant(1).shape;
  shape.insert(shape.erase(shape.begin() + axis), added.begin(), added.end());
  on.yield(reshaped_to(on, picked(on, input, axis, positions), shape));
}

void lower_concat(Lowering& on) {
  const Index axis = on.axis(1, on.tensor(0).dimensions());
  std::optional<Tensor> result;
  std::vector<int> nodes;
  Index length = 0;
  int channels = 0;
  for (size_t i = 0; i < on.input_count(); ++i) {
    const Tensor part = settled(on, on.tensor(i));
    if (part.dimensions() != on.tensor(0).dimensions() || has_space(part.sides[axis]) || axis == 0)
      on.refuse("it is supported only along the channels");
    const Tensor in_order = ordered(on, part, leading(part, axis));
    if (!result) result = in_order;
    for (const Index other : part.others({&axis, 1})) {
      const Side& side = part.sides[other];
      if (spatial_axis(side) != spatial_axis(result->sides[other]) && size_of(side) > 1)
        on.refuse("its inputs have their axes in different orders");
      if (!has_space(side) && !has_space(result->sides[other]) &&
          size_of(side) != size_of(result->sides[other]))
        on.refuse("its inputs have different shapes");
    }
    nodes.push_back(in_order.node);
    length += size_of(part.sides[axis]);
    channels += on[in_order.node].channels;
  }
  Tensor joined = result.value();
  joined.node = on.add(Concat{}, nodes, channels);
  for (const int node : nodes) {
    if (on[node].extent != on[joined.node].extent)
      on.refuse("it joins an image and a single pixel");
  }
  joined.sides[axis] = {{Factor::kChannels, length}};
  joined.number_channels(leading(joined, axis));
  on.yield(joined);
}

// The number of images that a batch holds is never needed, and is taken to be 1.
void lower_shape(Lowering& on) {
  std::vector<Constant::Number> sides;
  if (on.is_constant(0)) {
    for (const Index side : on.constant(0).shape) sides.push_back({static_cast<double>(side)});
  } else {
    for (const Side& side : on.tensor(0).sides)
      sides.push_back(
          {static_cast<double>(size_of(side)), std::ranges::any_of(side, &Factor::is_spatial)});
  }
  const Stretch kept =
      Cut{0, on.integer("start", 0), on.integer("end", std::ssize(sides))}.of(std::ssize(sides));
  on.yield(Constant{{kept.count},
                    nullptr,
                    {sides.begin() + kept.first, sides.begin() + kept.first + kept.count},
                    true});
}

// Everything is computed in float32, which is at least as precise as a cast to another float.
void lower_cast(Lowering& on) {
  const Tensor input = on.tensor(0);
  if (!is_floating(on.integer("to", 0)) && on[input.node].as<ArgMax>() == nullptr)
    on.refuse("images must stay floating point");
  on.yield(input);
}

void pass_on(Lowering& on) { on.yield(on.tensor(0)); }

constexpr Operator kOperators[] = {
    {"Identity", pass_on},
    {"Dropout", pass_on},
    {"Cast", lower_cast},
    {"CastLike", [](Lowering& on) { on.is_constant(0) ? on.yield(on.constant(0)) : pass_on(on); }},
    {"Reshape", lower_reshape},
    {"Flatten", lower_reshape},
    {"Squeeze", lower_reshape},
    {"Unsqueeze", lower_reshape},
    {"Transpose", lower_transpose},
    {"DepthToSpace", lower_blocks<true>},
    {"SpaceToDepth", lower_blocks<false>},
    {"Slice", lower_slice},
    {"Split", lower_split},
    {"Gather", lower_gather},
    {"Concat", lower_concat},
    {"Shape", lower_shape},
};

}  // namespace

std::span<const Operator> layout_operators() { return kOperators; }

}  // namespace tilewise
