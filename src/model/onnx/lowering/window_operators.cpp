// Convolutions, dense layers and sliding pools.

#include <cmath>

#include "model/onnx/lowering/arrange.hpp"
#include "model/onnx/lowering/operators.hpp"

namespace tilewise {
namespace {

using Windows = std::array<SlidingWindow, 3>;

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
  const bool padded = on.string_attribute("auto_pad", "NOTSET") == "NOTSET";
  Windows windows;
  for (int i = 0; i < on.rank(); ++i) {
    windows[on.first_axis() + i] = {kernel[i], strides[i], dilations[i], padded ? pads[i] : 0,
                                    padded ? pads[on.rank() + i] : 0};
  }
  return windows;
}

bool pads_itself(const Lowering& on) {
  return on.string_attribute("auto_pad", "").starts_with("SAME");
}

void share_padding(const Lowering& on, SlidingWindow& window, Index total) {
  const bool more_at_end = on.string_attribute("auto_pad", "") == "SAME_UPPER";
  window.pad_begin = more_at_end ? floor_div(total, 2) : ceil_div(total, 2);
  window.pad_end = total - window.pad_begin;
}

// Resolves auto_pad for a convolution or a pool.
void resolve_padding(const Lowering& on, Windows& windows, const Extent& input) {
  if (!pads_itself(on)) return;
  for (const int a : kAxes) {
    SlidingWindow& window = windows[a];
    const Index covered = (ceil_div(input[a], window.stride) - 1) * window.stride + window.span();
    share_padding(on, window, std::max<Index>(covered - input[a], 0));
  }
}

// Returns the extent that the first input had at the size of the export, given its present one.
Extent extent_as_exported(const Lowering& on, const Extent& now) {
  const Tensor* then = on.input_as_exported(0);
  return then != nullptr ? on.exported()->nodes[then->node].extent : now;
}

// Resolves auto_pad, output_padding and output_shape for a transposed convolution.
void resolve_transposed_padding(const Lowering& on, Convolution& op, const Extent& input) {
  const auto extra = per_axis(on, "output_padding", 0);
  const auto stated = per_axis(on, "output_shape", 1);
  for (int a = on.first_axis(); a <= kX; ++a) {
    SlidingWindow& window = op.window[a];
    op.output_padding[a] = extra[a - on.first_axis()];
    const Index full = (input[a] - 1) * window.stride + window.span() + op.output_padding[a];
    if (on.attribute("output_shape") != nullptr) {
      // The padding stays as it was at the size of the export.
      const Index growth = input[a] - extent_as_exported(on, input)[a];
      const Index total = full - growth * window.stride - stated[a - on.first_axis()];
      if (total <= -window.stride || total >= 2 * window.span())
        on.refuse("its output_shape fixes the size");
      share_padding(on, window, total);
    } else if (pads_itself(on)) {
      share_padding(on, window, std::max<Index>(full - input[a] * window.stride, 0));
    }
  }
}

// With ceil_mode there is a last, partial window, unless it would start in the padding.
Index pooled_size(const Lowering& on, const SlidingWindow& window, Index size) {
  const Index whole = window.count(size);
  const bool has_rest = window.covered_by({0, whole}).end < size + window.pad_end;
  const bool adds_one =
      on.integer("ceil_mode", 0) != 0 && has_rest && window.input_index(whole, 0) < size;
  return whole + (adds_one ? 1 : 0);
}

// Takes weights whose first two axes are (out, in), or (in, out) if transposed, and the bias.
Convolution read_parameters(const Lowering& on, const Constant& weights, int input, int dimensions,
                            bool transposed) {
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

void trace_parameters(Lowering& on, int node, const Constant& weights) {
  const auto& op = std::get<Convolution>(*on[node].op);
  ParamProvenance& provenance = on.provenance(node);
  provenance.weights = weights.param_ref;
  if (!on.has_input(2) || !on.constant(2).param_ref || on.number("beta", 1) != 1) return;
  const Index biases = on.constant(2).size();
  provenance.stages = {
      {op.scale, op.bias, {}, on.constant(2).param_ref->gathered([biases](Index c) {
         return c % biases;
       })}};
}

// Efficient channel attention slides one filter along the channels.
void lower_channel_convolution(Lowering& on) {
  const Tensor input = with_channel_order(on, on.tensor(0), std::array<Index, 3>{0, 1, 2});
  const Constant& weights = on.constant(1);
  const int channels = on[input.node].channels;
  const Index kernel = weights.size();
  const auto is_all = [&](std::string_view name, Index value) {
    return std::ranges::all_of(on.integers(name), [&](Index each) { return each == value; });
  };
  if (size_of(input.dims[2]) != channels || weights.shape != std::vector<Index>{1, 1, kernel} ||
      on.has_input(2) || !is_all("strides", 1) || !is_all("dilations", 1) ||
      on.integers("pads") != std::vector(2, kernel / 2) || kernel % 2 == 0)
    on.refuse("along the channels, it is supported only as one filter that keeps their count");
  std::optional<Tensor> sum;
  for (Index tap = 0; tap < kernel; ++tap) {
    std::vector<int> sources(channels);
    std::vector<float> factors(channels);
    for (int c = 0; c < channels; ++c) {
      const Index source = c + tap - kernel / 2;
      sources[c] = static_cast<int>(std::clamp<Index>(source, 0, channels - 1));
      factors[c] = sources[c] == source ? static_cast<float>(weights[tap].value) : 0;
    }
    const Tensor shifted = {gathered(on, input.node, std::move(sources)), input.dims};
    const Tensor term = add_binary(on, Binary::Kind::multiply, shifted,
                                   Constant::of_floats({channels}, std::move(factors)));
    sum = sum ? add_binary(on, Binary::Kind::add, *sum, term) : term;
  }
  on.set_output(sum.value());
}

template <bool kTransposed>
void lower_convolution(Lowering& on) {
  if (!kTransposed && on.tensor(0).rank() == 3 && !has_space(on.tensor(0).dims[2]))
    return lower_channel_convolution(on);
  const int input = on.image(0);
  Convolution op = read_parameters(on, on.constant(1), input, on.rank() + 2, kTransposed);
  op.window = read_windows(on, std::span(on.constant(1).shape).subspan(2));
  if (kTransposed) resolve_transposed_padding(on, op, on[input].extent);
  if (!kTransposed) resolve_padding(on, op.window, on[input].extent);
  if (const Lowering::IntegerForm* form = kTransposed ? nullptr : on.integer_form(1)) {
    op.weights = form->integers;
    for (size_t c = 0; c < op.scale.size(); ++c)
      op.scale[c] = static_cast<float>(form->scales[c % form->scales.size()]);
    if (form->fits_int8) op.input_grid = grid_of(on, input);
  }
  const int node = on.add(op, {input});
  trace_parameters(on, node, on.constant(1));
  on.set_image_output(node);
}

// A dense layer's weights, as those of a convolution that covers all of a flattened tensor.
Constant as_filters(const Constant& weights, bool transposed, const Dim& side,
                    const Graph::Node& node) {
  const Index inputs = size_of(side);
  const Index outputs = weights.size() / inputs;
  const auto [depth, height, width] = node.extent;
  const std::array strides = {height * width, width, Index{1}, depth * height * width, Index{0}};
  std::vector<Index> places(inputs);
  Index period = 1;
  for (auto k = std::ssize(side) - 1; k >= 0; period *= side[k--].count) {
    for (Index i = 0; i < inputs; ++i)
      places[i] += i / period % side[k].count * side[k].stride * strides[side[k].along];
  }
  Constant filters = {
      .shape = {outputs, node.channels}, .floats = weights.floats, .param_ref = weights.param_ref};
  if (!transposed && std::ranges::is_sorted(places)) return filters;
  std::vector<Index> columns(inputs);
  for (Index i = 0; i < inputs; ++i) columns[places[i]] = i;
  const auto source = [=](Index k) {
    const Index column = columns[k % inputs];
    return transposed ? column * outputs + k / inputs : k / inputs * inputs + column;
  };
  filters.floats = Weights::computed(weights.size(), [from = weights.floats, source] {
    const std::vector<float>& given = *from;
    std::vector<float> values(given.size());
    for (Index k = 0; k < std::ssize(values); ++k) values[k] = given[source(k)];
    return values;
  });
  if (weights.param_ref) filters.param_ref = weights.param_ref->gathered(source);
  return filters;
}

// A dense layer across the channels is a 1 x 1 convolution. Across the pixels too, it is one whose
// kernel is the whole tensor, and so takes only one size.
void lower_dense(Lowering& on) {
  Tensor input = on.tensor(0);
  const Index last = input.rank() - 1;
  const Constant& weights = on.constant(1);
  const bool transposed = on.integer("transB", 0) == 0;
  if (last < 1 || !weights.floats || weights.shape.size() != 2 || weights.size() == 0 ||
      on.integer("transA", 0) != 0)
    on.refuse("it is supported only with a matrix of weights on the right");
  const auto spans = [&](int a) {
    return std::ranges::any_of(input.dims[last], [&](const SubAxis& f) { return f.along == a; });
  };
  const bool flattened = has_space(input.dims[last]);
  const Dim before = input.flattened(input.other_axes({&last, 1}));
  if (has_channels(before) || (flattened && has_space(before)))
    on.refuse("it is supported only across all channels");
  if (const Index wanted = weights.shape[transposed ? 0 : 1]; wanted != size_of(input.dims[last])) {
    const std::string problem =
        text("it takes {} values, and gets {}", wanted, size_of(input.dims[last]));
    const Extent& extent = on[input.node].extent;
    for (const int a : kAxes) {
      if (extent[a] < extent_as_exported(on, extent)[a]) on.mismatch(a, problem);
    }
    on.refuse(flattened ? problem + ", as it was made for images of one size" : problem);
  }

  if (!flattened) input = with_channel_order(on, input, {&last, 1});
  const Constant filters =
      flattened ? as_filters(weights, transposed, input.dims[last], on[input.node]) : weights;
  Convolution op = read_parameters(on, filters, input.node, 2, transposed && !flattened);
  std::ranges::fill(op.scale, static_cast<float>(on.number("alpha", 1)));
  for (float& bias : op.bias) bias *= static_cast<float>(on.number("beta", 1));
  const int channels = op.out_channels;
  const bool ends_space = spans(kY) || spans(kX) || flattened || (last == 1 && !has_space(before));
  // Over a flattened image, the layer is a convolution whose one window covers it all.
  const Extent kernel = flattened ? on[input.node].extent : Extent{1, 1, 1};
  for (const int a : kAxes) op.window[a].kernel = kernel[a];
  input.node = on.add(op, {input.node});
  for (const int a : kAxes) on.stride(input.node)[a] *= static_cast<double>(kernel[a]);
  trace_parameters(on, input.node, filters);
  if (ends_space && !on[input.node].global && volume(on[input.node].extent) == 1)
    input.node = on.add(GlobalPool{}, {input.node});
  input.dims[last] = {{SubAxis::kChannels, channels}};
  on.set_output(input);
}

// An export of a fixed size spells a global pool as a window over all of the tensor. One that
// halves a tiny tensor may do that by chance.
bool was_global(const Lowering& on, int input, const Windows& windows) {
  if (!on.has_fixed_size() || pads_itself(on)) return false;
  const Extent extent = extent_as_exported(on, on[input].extent);
  return std::ranges::max(extent) > 2 && std::ranges::all_of(kAxes, [&](int a) {
           return windows[a].kernel == extent[a] && windows[a].dilation == 1 &&
                  windows[a].pad_begin == 0 && windows[a].pad_end == 0;
         });
}

template <bool kMaximum>
void lower_pool(Lowering& on) {
  const int input = on.image(0);
  Windows windows = read_windows(on, per_axis(on, "kernel_shape", 1));
  if (was_global(on, input, windows)) {
    const GlobalPool pool = {kMaximum ? GlobalPool::Kind::maximum : GlobalPool::Kind::mean};
    return on.set_image_output(on.add(pool, {input}));
  }
  const Extent size = on[input].extent;
  resolve_padding(on, windows, size);
  Resample op{.maximum = kMaximum, .fill = kMaximum ? std::numeric_limits<float>::lowest() : 0};
  for (const int a : kAxes) {
    op.axes[a] = {PoolMap{windows[a], on.integer("count_include_pad", 0) != 0}, size[a],
                  pooled_size(on, windows[a], size[a]), static_cast<double>(windows[a].stride)};
  }
  on.set_image_output(on.add(op, {input}));
}

constexpr Operator kWindowOperators[] = {
    {"Conv", lower_convolution<false>},
    {"ConvTranspose", lower_convolution<true>},
    {"Gemm", lower_dense},
    {"MatMul", [](Lowering& on) { on.is_constant(1) ? lower_dense(on) : lower_weighted_sum(on); }},
    {"AveragePool", lower_pool<false>},
    {"MaxPool", lower_pool<true>},
};

}  // namespace

std::span<const Operator> window_operators() { return kWindowOperators; }

}  // namespace tilewise
