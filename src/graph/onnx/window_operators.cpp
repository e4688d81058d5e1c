// Convolutions, dense layers and pools.

#include <cmath>

#include "graph/onnx/operators.hpp"

namespace tilewise {
namespace {

using Tensor = Lowering::Tensor;
using Windows = std::array<Window, 3>;

constexpr Index kLargestAttribute = 65536;

// An attribute with `each` values for each spatial axis.
std::vector<Index> per_axis(const Lowering& on, std::string_view name, Index fallback,
                            int each = 1) {
  std::vector<Index> values = on.integers(name);
  if (values.empty()) values.assign(static_cast<size_t>(each) * on.rank(), fallback);
  if (std::ssize(values) != Index{each} * on.rank() || std::ranges::min(values) < fallback ||
      std::ranges::max(values) > kLargestAttribute) {
    on.refuse(text("its {} are {}", name, join(values)));
  }
  return values;
}

Windows read_windows(const Lowering& on, std::span<const Index> kernel) {
  const auto strides = per_axis(on, "strides", 1);
  const auto dilations = per_axis(on, "dilations", 1);
  const auto pads = per_axis(on, "pads", 0, 2);
  const bool padded = on.word("auto_pad", "NOTSET") == "NOTSET";
  Windows windows;
  for (int i = 0; i < on.rank(); ++i) {
    windows[on.first_axis() + i] = {kernel[i], strides[i], dilations[i], padded ? pads[i] : 0,
                                    padded ? pads[on.rank() + i] : 0};
  }
  return windows;
}

bool pads_itself(const Lowering& on) { return on.word("auto_pad", "").starts_with("SAME"); }

void share_padding(Window& window, Index total, bool more_at_end) {
  window.pad_begin = more_at_end ? floor_div(total, 2) : ceil_div(total, 2);
  window.pad_end = total - window.pad_begin;
}

// Settles automatic padding, and returns the output's size.
Extent slide(const Lowering& on, Windows& windows, const Extent& input) {
  Extent output{};
  for (const int a : kAxes) {
    Window& window = windows[a];
    if (pads_itself(on)) {
      const Index covered = (ceil_div(input[a], window.stride) - 1) * window.stride + window.span();
      share_padding(window, std::max<Index>(covered - input[a], 0),
                    on.word("auto_pad", "") == "SAME_UPPER");
    }
    const Index room = input[a] + window.pad_begin + window.pad_end - window.span();
    output[a] = floor_div(room, window.stride) + 1;
    // With ceil_mode there is a last, partial window, unless it would start in the padding.
    if (on.integer("ceil_mode", 0) != 0 && floor_mod(room, window.stride) != 0 &&
        output[a] * window.stride < input[a] + window.pad_begin) {
      ++output[a];
    }
  }
  return output;
}

Extent spread(const Lowering& on, Windows& windows, const Extent& input) {
  const auto extra = per_axis(on, "output_padding", 0);
  if (on.attribute("output_shape") != nullptr) on.refuse("its output_shape fixes the size");
  Extent output = input;
  for (int a = on.first_axis(); a <= kX; ++a) {
    Window& window = windows[a];
    const Index full = (input[a] - 1) * window.stride + window.span() + extra[a - on.first_axis()];
    if (pads_itself(on)) {
      share_padding(window, std::max<Index>(full - input[a] * window.stride, 0),
                    on.word("auto_pad", "") == "SAME_UPPER");
    }
    output[a] = full - window.pad_begin - window.pad_end;
  }
  return output;
}

std::array<double, 3> strides_of(const Windows& windows, double power) {
  std::array<double, 3> strides{};
  for (const int a : kAxes) strides[a] = std::pow(windows[a].stride, power);
  return strides;
}

// Takes weights whose first two axes are (out, in), or (in, out) if transposed, and the bias.
Convolution read_parameters(const Lowering& on, Tensor input, int dimensions, bool transposed) {
  const Constant& weights = on.constant(1);
  const Index groups = on.integer("group", 1);
  if (!weights.floats || std::ssize(weights.shape) != dimensions || weights.size() == 0 ||
      groups < 1 || weights.shape[0] % groups != 0) {
    on.refuse(text("its weights have the shape {}", join(weights.shape, " x ")));
  }
  const Index whole = weights.shape[0];
  const Index grouped = weights.shape[1] * groups;
  if ((transposed ? whole : grouped) != on[input].channels) {
    on.refuse(text("it takes {} channels, and gets {}", transposed ? whole : grouped,
                   on[input].channels));
  }
  Convolution op{.transposed = transposed,
                 .groups = static_cast<int>(groups),
                 .input_channels = {on[input].channels},
                 .out_channels = static_cast<int>(transposed ? grouped : whole),
                 .weights = weights.floats};
  op.scale.assign(op.out_channels, 1);
  op.bias.assign(op.out_channels, 0);
  const std::vector<double> bias = on.numbers("", 2);
  if (bias.size() > 1 && std::ssize(bias) != op.out_channels)
    on.refuse("its bias has the wrong length");
  for (size_t c = 0; c < op.bias.size() && !bias.empty(); ++c)
    op.bias[c] = static_cast<float>(bias[c % bias.size()]);
  return op;
}

template <bool kTransposed>
void lower_convolution(Lowering& on) {
  const Tensor input = on.image(0);
  Convolution op = read_parameters(on, input, on.rank() + 2, kTransposed);
  op.window = read_windows(on, std::span(on.constant(1).shape).subspan(2));
  const Extent extent = (kTransposed ? spread : slide)(on, op.window, on[input].extent);
  on.yield(on.add(op, input, op.out_channels, extent, strides_of(op.window, kTransposed ? -1 : 1)));
}

// A dense layer is a 1 x 1 convolution of one pixel.
void lower_dense(Lowering& on) {
  const Tensor input = on.tensor(0);
  if (input.dimensions != 2 || on.integer("transA", 0) != 0) {
    on.refuse("it is supported only after global pooling");
  }
  Convolution op = read_parameters(on, input, 2, on.integer("transB", 0) == 0);
  std::ranges::fill(op.scale, static_cast<float>(on.number("alpha", 1)));
  for (float& bias : op.bias) bias *= static_cast<float>(on.number("beta", 1));
  on.yield(on.add(op, {input}, op.out_channels));
}

template <bool kMaximum>
void lower_pool(Lowering& on) {
  const Tensor input = on.image(0);
  Windows windows = read_windows(on, per_axis(on, "kernel_shape", 1));
  const Extent extent = slide(on, windows, on[input].extent);
  Resample op{.maximum = kMaximum, .fill = kMaximum ? std::numeric_limits<float>::lowest() : 0};
  for (const int a : kAxes) {
    op.axes[a] = {PoolMap{windows[a], on.integer("count_include_pad", 0) != 0},
                  on[input].extent[a]};
  }
  on.yield(on.add(op, input, on[input].channels, extent, strides_of(windows, 1)));
}

Tensor pool_globally(Lowering& on, bool maximum) {
  const Tensor input = on.image(0);
  if (on[input].global) return input;
  const Extent extent = on[input].extent;
  return on.add(GlobalPool{maximum, volume(extent)}, input, on[input].channels, {1, 1, 1},
                {static_cast<double>(extent[kZ]), static_cast<double>(extent[kY]),
                 static_cast<double>(extent[kX])});
}

template <bool kMaximum>
void lower_reduction(Lowering& on) {
  std::vector<Index> axes = on.integers("axes", 1);
  for (Index& axis : axes) axis = floor_mod(axis, on.rank() + 2);
  std::ranges::sort(axes);
  if (axes != (on.rank() == 2 ? std::vector<Index>{2, 3} : std::vector<Index>{2, 3, 4})) {
    on.refuse("it is supported only over all spatial axes at once");
  }
  Tensor pooled = pool_globally(on, kMaximum);
  if (on.integer("keepdims", 1) == 0) pooled.dimensions = 2;
  on.yield(pooled);
}

constexpr Operator kOperators[] = {
    {"Conv", lower_convolution<false>},
    {"ConvTranspose", lower_convolution<true>},
    {"Gemm", lower_dense},
    {"MatMul", lower_dense},
    {"AveragePool", lower_pool<false>},
    {"MaxPool", lower_pool<true>},
    {"GlobalAveragePool", [](Lowering& on) { on.yield(pool_globally(on, false)); }},
    {"GlobalMaxPool", [](Lowering& on) { on.yield(pool_globally(on, true)); }},
    {"ReduceMean", lower_reduction<false>},
    {"ReduceMax", lower_reduction<true>},
};

}  // namespace

std::span<const Operator> window_operators() { return kOperators; }

}  // namespace tilewise
