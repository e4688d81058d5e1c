#include "model/onnx/lowering/arrange.hpp"

namespace tilewise {
namespace {

constexpr Index kLargestBlock = 64;

// The inner part of a spatial axis that was split becomes channels.
void gather_blocks(Lowering& on, Tensor& tensor, int axis) {
  std::vector<SubAxis*> parts;
  for (Dim& side : tensor.dims) {
    for (SubAxis& factor : side) {
      if (factor.along == axis && factor.count > 1) parts.push_back(&factor);
    }
  }
  if (parts.size() < 2) return;
  SubAxis& outer = **std::ranges::max_element(parts, {}, &SubAxis::stride);
  const Index block = outer.stride;
  if (block > kLargestBlock) on.refuse(text("it cuts the image into blocks of {} pixels", block));
  const int channels = on[tensor.node].channels;
  tensor.node = space_to_depth(on, tensor.node, axis, block);
  for (SubAxis* part : parts) {
    if (part != &outer) *part = {SubAxis::kChannels, part->count, part->stride * channels};
  }
  outer.stride = 1;
}

// Channels that follow a spatial axis within a side become pixels.
void spread_blocks(Lowering& on, Tensor& tensor) {
  DepthToSpace op;
  std::array<Dim, 3> within;
  for (Dim& side : tensor.dims) {
    if (side.size() < 2 || !side[0].is_spatial() ||
        std::ranges::count_if(side, &SubAxis::is_spatial) > 1)
      continue;
    const int a = side[0].along;
    within[a].assign(side.begin() + 1, side.end());
    op.block[a] = size_of(within[a]);
    side = {{a, size_of(side)}};
  }
  if (volume(op.block) == 1) return;
  const std::vector<Index> all = tensor.other_axes({});
  Dim order;
  for (const Dim& part : {within[kZ], within[kY], within[kX], tensor.flattened(all)})
    order.insert(order.end(), part.begin(), part.end());
  op.channels = channels_of(order);
  tensor.node = on.add(std::move(op), {tensor.node});
  tensor.number_channels(all);
}

}  // namespace

int gathered(Lowering& on, int node, std::vector<int> channels) {
  const auto count = static_cast<int>(channels.size());
  bool same = count == on[node].channels;
  for (int c = 0; c < count; ++c) same = same && channels[c] == c;
  return same ? node : on.add(DepthToSpace{.channels = std::move(channels)}, {node});
}

int sliced(Lowering& on, int node, int axis, Interval span, Index step) {
  const Index size = on[node].extent[axis];
  if (span == Interval{0, size} && step == 1) return node;
  Resample op = Resample::identity(on[node].extent);
  op.axes[axis] = {PoolMap{{.stride = step, .pad_begin = -span.begin}}, size,
                   ceil_div(span.size(), step), static_cast<double>(step)};
  return on.add(op, {node});
}

int space_to_depth(Lowering& on, int node, int axis, Index block) {
  std::vector<int> phases(block);
  for (Index i = 0; i < block; ++i)
    phases[i] = sliced(on, node, axis, {i, on[node].extent[axis]}, block);
  return on.add(Concat{}, phases);
}

Tensor materialized(Lowering& on, Tensor tensor) {
  for (const int a : kAxes) gather_blocks(on, tensor, a);
  spread_blocks(on, tensor);
  return tensor;
}

Tensor with_channel_order(Lowering& on, Tensor tensor, std::span<const Index> axes) {
  tensor.node = gathered(on, tensor.node, channels_of(tensor.flattened(axes)));
  tensor.number_channels(axes);
  return tensor;
}

int image_of(Lowering& on, const Tensor& tensor) {
  const Tensor whole = materialized(on, tensor);
  bool fits =
      whole.rank() == on.rank() + 2 && size_of(whole.dims[0]) == 1 && !has_space(whole.dims[1]);
  for (int i = 0; fits && i < on.rank(); ++i) {
    const Dim& side = whole.dims[2 + i];
    fits = size_of(side) == 1 || spatial_axis(side) == on.first_axis() + i;
  }
  if (!fits)
    on.refuse(text("its input of {} is not channels and then the image's axes",
                   join(tensor.shape(), " x ")));
  return with_channel_order(on, whole, std::array{Index{1}}).node;
}

Tensor result_of(Lowering& on, const Tensor& tensor) {
  const Tensor whole = materialized(on, tensor);
  const std::vector<Index> all = whole.other_axes({});
  Dim space = whole.flattened(all);
  std::erase_if(space, [](const SubAxis& factor) { return !factor.is_spatial(); });
  if (!std::ranges::is_sorted(space, {}, &SubAxis::along))
    on.refuse("it exchanges the image's axes");
  return with_channel_order(on, whole, all);
}

}  // namespace tilewise
