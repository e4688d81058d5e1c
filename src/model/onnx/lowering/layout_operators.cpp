// Operators that reshape, select or join, and compute nothing.

#include <ranges>

#include "model/onnx/lowering/arrange.hpp"
#include "model/onnx/lowering/operators.hpp"

namespace tilewise {
namespace {

Tensor reshaped_to(const Lowering& on, const Tensor& input, const std::vector<Index>& shape) {
  const auto result = reshape(input, shape);
  if (const auto* tensor = std::get_if<Tensor>(&result)) return *tensor;
  const std::string problem =
      text("it cannot turn {} into {}", join(input.shape(), " x "), join(shape, " x "));
  if (const std::optional<int> axis = std::get<ReshapeError>(result).axis)
    on.mismatch(*axis, problem);
  on.refuse(problem);
}

// A pixel shuffle that ends in batch, channels and space loses an axis that was 1 long, as any side
// of 1 may have taken it. The channels that now lie in its place are its pixels.
Tensor with_flat_axes(Lowering& on, const Tensor& given) {
  if (given.rank() != on.rank() + 2 || has_space(given.dims[1])) return given;
  Tensor tensor = given;
  bool is_shuffle = false;
  for (int a = on.first_axis(); a <= kX; ++a) {
    Dim& side = tensor.dims[2 + a - on.first_axis()];
    if (on[tensor.node].extent[a] > 1) {
      if (side.empty() || side[0].along != a) return given;
      is_shuffle = is_shuffle || has_channels(side);
      continue;
    }
    for (Dim& other : tensor.dims)
      std::erase_if(other, [&](const SubAxis& f) { return f.along == a; });
    side.insert(side.begin(), {a});
  }
  return is_shuffle && tensor.dims != given.dims ? materialized(on, tensor) : given;
}

void check_blocks_fit(const Lowering& on, const Tensor& blocks, int node) {
  for (const SubAxis& factor : blocks.dims | std::views::join) {
    if (factor.is_spatial() && on[node].extent[factor.along] % factor.stride != 0)
      on.mismatch(factor.along, text("its blocks are {} long", factor.stride));
  }
}

// Sizes that were baked in at the export stand for the axes that they were then.
void lower_reshape(Lowering& on) {
  const Tensor input = on.tensor(0);
  std::vector<Index> shape = input.shape();
  if (on.type() == "Reshape" && !on.depends_on_size(1) && !on[input.node].global) {
    if (const Tensor* then = on.output_as_exported()) {
      if (const std::optional<Tensor> now = then->over(on.graph(), input.node))
        return on.set_output(*now);
      check_blocks_fit(on, *then, input.node);
    }
    const std::vector<Index> asked = on.integers("", 1);
    const bool infers_dimension = std::ranges::min(asked.empty() ? shape : asked) < 1;
    if (!infers_dimension && !std::holds_alternative<Tensor>(reshape(input, asked)) &&
        on.exported_batch() == 1) {
      on.refuse(text("the shape {} is baked into it, and its input is {}", join(asked, " x "),
                     join(shape, " x ")));
    }
  }
  on.set_output(
      with_flat_axes(on, reshaped_to(on, input, shape_after(on, shape, on.exported_batch()))));
}

Tensor transposed(const Tensor& input, std::span<const Index> order) {
  Tensor result{input.node};
  for (const Index axis : order) result.dims.push_back(input.dims[axis]);
  return result;
}

void lower_transpose(Lowering& on) {
  const Tensor input = on.tensor(0);
  on.set_output(transposed(input, permutation(on, input.rank())));
}

Index block_size(const Lowering& on) {
  constexpr Index kLargest = 64;
  const Index block = on.integer("blocksize", 0);
  if (on.rank() != 2 || block < 1 || block > kLargest)
    on.refuse(text("its block size is {}", block));
  return block;
}

void lower_depth_to_space(Lowering& on) {
  const int input = on.image(0);
  const Index block = block_size(on);
  const auto square = static_cast<int>(block * block);
  const int all = on[input].channels;
  if (all % square != 0) on.refuse(text("{} channels do not make blocks of {}", all, block));
  const int channels = all / square;
  const bool depth_first = on.string_attribute("mode", "DCR") == "DCR";
  DepthToSpace op = {{1, block, block}};
  for (int i = 0; i < all; ++i)
    op.channels.push_back(depth_first ? i : i % channels * square + i / channels);
  on.set_image_output(on.add(op, {input}));
}

void lower_space_to_depth(Lowering& on) {
  int node = on.image(0);
  const Index block = block_size(on);
  for (const int a : {kX, kY}) {
    if (on[node].extent[a] % block != 0) on.mismatch(a, text("its blocks are {} long", block));
    node = space_to_depth(on, node, a, block);
  }
  on.set_image_output(node);
}

// With this axis as the slowest of the channels.
std::vector<Index> leading(const Tensor& tensor, Index axis) {
  std::vector<Index> axes = tensor.other_axes({&axis, 1});
  axes.insert(axes.begin(), axis);
  return axes;
}

Tensor picked(Lowering& on, Tensor tensor, Index axis, std::span<const Index> positions) {
  if (has_space(tensor.dims[axis])) on.refuse("it picks pixels by their number");
  if (positions.empty()) on.refuse("its result is empty");
  const std::vector<int> firsts = channels_of(tensor.dims[axis]);
  const std::vector<int> rest = channels_of(tensor.flattened(tensor.other_axes({&axis, 1})));
  std::vector<int> channels;
  channels.reserve(positions.size() * rest.size());
  for (const Index position : positions) {
    for (const int offset : rest) channels.push_back(firsts[position] + offset);
  }
  tensor.node = gathered(on, tensor.node, std::move(channels));
  tensor.dims[axis] = {{SubAxis::kChannels, std::ssize(positions)}};
  tensor.number_channels(leading(tensor, axis));
  return tensor;
}

Tensor cut(Lowering& on, const Tensor& given, Index axis, const SliceRange& range) {
  if (range.count == size_of(given.dims[axis]) && (range.step == 1 || range.count == 1))
    return given;
  const Tensor tensor = materialized(on, given);
  if (const std::optional<int> along = spatial_axis(tensor.dims[axis])) {
    if (range.step < 1) on.refuse("it mirrors the image");
    const Interval span = {range.first, range.first + range.count * range.step};
    return tensor.over(on.graph(), sliced(on, tensor.node, *along, span, range.step)).value();
  }
  if (has_space(tensor.dims[axis])) on.refuse("it cuts an axis that joins several of the image's");
  std::vector<Index> positions(range.count);
  for (Index i = 0; i < range.count; ++i) positions[i] = range.first + i * range.step;
  return picked(on, tensor, axis, positions);
}

// An end that was baked in at the export keeps its distance from the nearer edge.
void lower_slice(Lowering& on) {
  Tensor tensor = on.tensor(0);
  const Tensor* then = on.input_as_exported(0);
  const bool baked = then != nullptr && (!on.has_input(2) || !on.depends_on_size(2));
  for (AxisSlice slice : read_slices(on, tensor.rank())) {
    const Dim& side = tensor.dims[slice.axis];
    const Index size = size_of(side);
    const Index was = baked ? size_of(then->dims[slice.axis]) : size;
    if (spatial_axis(side) && slice.end > was / 2 && slice.step > 0)
      slice.end = std::max<Index>(slice.end + size - was, 0);
    tensor = cut(on, tensor, slice.axis, slice.of(size));
  }
  on.set_output(tensor);
}

void lower_split(Lowering& on) {
  const Tensor input = on.tensor(0);
  const Index axis = on.axis(0, input.rank());
  const Index size = size_of(input.dims[axis]);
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
    on.set_output(cut(on, input, axis, {first, lengths[i], 1}), i);
  }
}

void lower_gather(Lowering& on) {
  const Tensor input = on.tensor(0);
  const Index axis = on.axis(0, input.rank());
  const Index size = size_of(input.dims[axis]);
  std::vector<Index> positions = on.integers("", 1);
  for (Index& position : positions) {
    if (position < -size || position >= size)
      on.refuse(text("its index {} is out of range", position));
    position = floor_mod(position, size);
  }
  std::vector<Index> shape = input.shape();
  const std::vector<Index>& added = on.constant(1).shape;
  shape.insert(shape.erase(shape.begin() + axis), added.begin(), added.end());
  on.set_output(reshaped_to(on, picked(on, input, axis, positions), shape));
}

// Where a tensor lies in the one that it was sliced from along an axis, if it was.
std::pair<int, Index> origin_of(const Lowering& on, int node, int axis) {
  const auto* op = on[node].as<Resample>();
  const auto* slice = op != nullptr ? std::get_if<PoolMap>(&op->axes[axis].rule) : nullptr;
  if (slice == nullptr || slice->window.span() > 1 || slice->window.stride > 1) return {node, 0};
  const int source = on[node].inputs.front();
  Extent extent = on[source].extent;
  extent[axis] = on[node].extent[axis];
  return extent == on[node].extent ? std::pair(source, -slice->window.pad_begin)
                                   : std::pair(node, Index{0});
}

// Circular padding is exported as slices of one tensor that follow each other round it.
Tensor wrapped(Lowering& on, std::span<const Tensor> parts, int axis) {
  const auto [source, first] = origin_of(on, parts.front().node, axis);
  Resample op = Resample::identity(on[source].extent);
  AxisMap& map = op.axes[axis];
  map.rule = PadMap{floor_mod(-first, map.input_size), Border::wrap};
  map.output_size = 0;
  for (const Tensor& part : parts) {
    if (origin_of(on, part.node, axis) !=
        std::pair(source, (first + map.output_size) % map.input_size))
      on.refuse("along the image's axes, it is supported only as circular padding");
    map.output_size += on[part.node].extent[axis];
  }
  return parts.front().over(on.graph(), on.add(op, {source})).value();
}

void lower_concat(Lowering& on) {
  std::vector<Tensor> parts;
  for (size_t i = 0; i < on.input_count(); ++i) {
    if (!on.is_constant(i) || on.constant(i).size() > 0)
      parts.push_back(materialized(on, on.tensor(i)));
  }
  const int dimensions = parts.front().rank();
  const Index axis = on.axis(1, dimensions);
  if (parts.size() == 1) return on.set_output(parts.front());
  if (const std::optional<int> along = spatial_axis(parts.front().dims[axis]))
    return on.set_output(wrapped(on, parts, *along));
  // A stack has an axis of its own before the batch.
  const bool is_batch = axis == 0 && dimensions <= on.rank() + 2;
  std::optional<Tensor> result;
  std::vector<int> nodes;
  Index length = 0;
  for (const Tensor& part : parts) {
    if (part.rank() != dimensions || has_space(part.dims[axis]) || is_batch)
      on.refuse("it is supported only along the channels");
    const Tensor in_order = with_channel_order(on, part, leading(part, axis));
    if (!result) result = in_order;
    for (const Index other : part.other_axes({&axis, 1})) {
      const Dim& side = part.dims[other];
      if (spatial_axis(side) != spatial_axis(result->dims[other]) && size_of(side) > 1)
        on.refuse("its inputs have their axes in different orders");
      if (!has_space(side) && !has_space(result->dims[other]) &&
          size_of(side) != size_of(result->dims[other]))
        on.refuse("its inputs have different shapes");
    }
    nodes.push_back(in_order.node);
    length += size_of(part.dims[axis]);
  }
  Tensor joined = result.value();
  joined.node = on.add(Concat{}, nodes);
  for (const int node : nodes) {
    if (on[node].extent != on[joined.node].extent)
      on.refuse("it concatenates a spatial tensor and a pooled one");
  }
  joined.dims[axis] = {{SubAxis::kChannels, length}};
  joined.number_channels(leading(joined, axis));
  on.set_output(joined);
}

void lower_shape(Lowering& on) {
  std::vector<Constant::Number> sides;
  if (on.is_constant(0)) {
    for (const Index side : on.constant(0).shape) sides.push_back({static_cast<double>(side)});
  } else {
    for (const Dim& side : on.tensor(0).dims)
      sides.push_back(
          {static_cast<double>(size_of(side)), std::ranges::any_of(side, &SubAxis::is_spatial)});
    if (!sides.empty()) sides.front().value *= static_cast<double>(on.traced_batch());
  }
  const SliceRange kept =
      AxisSlice{0, on.integer("start", 0), on.integer("end", std::ssize(sides))}.of(
          std::ssize(sides));
  on.set_output(Constant{{kept.count},
                         {},
                         {sides.begin() + kept.first, sides.begin() + kept.first + kept.count},
                         true});
}

// Everything is computed in float32, which is at least as precise as a cast to another float.
void lower_cast(Lowering& on) {
  const Tensor input = on.tensor(0);
  const bool labels = on[input.node].as<ArgMax>() != nullptr && on.integer("to", 0) != kOnnxBool;
  if (!is_floating(on.integer("to", 0)) && !labels) on.refuse("images must stay floating point");
  on.set_output(input);
}

void pass_on(Lowering& on) { on.set_output(on.tensor(0)); }

void lower_detach(Lowering& on) {
  if (on.is_constant(0)) {
    Constant constant = on.constant(0);
    constant.param_ref.reset();
    return on.set_output(constant);
  }
  DepthToSpace copy = {.channels = std::vector<int>(on[on.tensor(0).node].channels)};
  std::iota(copy.channels.begin(), copy.channels.end(), 0);
  const Tensor result = add_unary(on, std::move(copy), on.tensor(0));
  on.detach(result.node);
  on.set_output(result);
}

void lower_dropout(Lowering& on) {
  constexpr double kDefaultRatio = 0.5;
  const std::optional<RandomKey> key = on.training_key();
  const double ratio = key ? on.number("ratio", kDefaultRatio, 1) : 0;
  if (std::floor(ratio) != 0) on.refuse(text("its ratio is {}", ratio));
  if (!key || ratio == 0) return pass_on(on);
  on.set_output(add_unary(on, Dropout{static_cast<float>(ratio), key->bits() + on.first_sample()},
                          on.tensor(0)));
}

constexpr Operator kLayoutOperators[] = {
    {"Identity", pass_on},
    {kDetach, lower_detach},
    {"Dropout", lower_dropout},
    {"Cast", lower_cast},
    {"CastLike",
     [](Lowering& on) { on.is_constant(0) ? on.set_output(on.constant(0)) : pass_on(on); }},
    {"Reshape", lower_reshape},
    {"Flatten", lower_reshape},
    {"Squeeze", lower_reshape},
    {"Unsqueeze", lower_reshape},
    {"Transpose", lower_transpose},
    {"DepthToSpace", lower_depth_to_space},
    {"SpaceToDepth", lower_space_to_depth},
    {"Slice", lower_slice},
    {"Split", lower_split},
    {"Gather", lower_gather},
    {"Concat", lower_concat},
    {"Shape", lower_shape},
};

}  // namespace

std::span<const Operator> layout_operators() { return kLayoutOperators; }

}  // namespace tilewise
