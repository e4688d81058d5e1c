// Resizing and padding.

#include <cmath>
#include <utility>

#include "array/array.hpp"
#include "model/onnx/lowering/arrange.hpp"
#include "model/onnx/lowering/operators.hpp"

namespace tilewise {
namespace {

// Output pixels for each input pixel.
struct Ratio {
  Index out = 1;
  Index in = 1;

  static Ratio reduced(Index out, Index in) {
    return {out / std::gcd(out, in), in / std::gcd(out, in)};
  }
};

// One axis of a resize.
struct Scaling {
  Index size = 1;
  Ratio ratio;
};

// The simplest fraction that rounds to this float: what its author meant by 0.33333334.
Ratio ratio_of(const Lowering& on, double scale) {
  constexpr double kLargest = 65536;
  if (std::isnan(scale) || scale < 1 / kLargest || scale > kLargest)
    on.refuse(text("its scale is {}", scale));
  Ratio before = {0, 1};
  Ratio ratio = {1, 0};
  for (double rest = scale;; rest = 1 / (rest - std::floor(rest))) {
    const auto whole = static_cast<Index>(rest);
    before = std::exchange(ratio, {whole * ratio.out + before.out, whole * ratio.in + before.in});
    const double value = static_cast<double>(ratio.out) / static_cast<double>(ratio.in);
    if (static_cast<float>(value) == static_cast<float>(scale)) return ratio;
  }
}

// ONNX multiplies in float32, so 90 x 1.3 is 116. Past float32's integers that would drop pixels.
Index scaled_size(Index given, double scale, Ratio ratio) {
  const float product = static_cast<float>(given) * static_cast<float>(scale);
  if (std::max(product, static_cast<float>(given)) < 0x1p24F) return static_cast<Index>(product);
  return static_cast<Index>(static_cast<__int128>(given) * ratio.out / ratio.in);
}

// The last tensor before `node` that had its size along an axis, with a smaller one between them:
// the skip connection of a U-Net. Without one, it is `node` itself.
int skip_connection_of(const Graph& graph, int node, int axis) {
  const Index size = graph.nodes[node].extent[axis];
  bool has_shrunk = false;
  for (int i = node - 1; i >= 0; --i) {
    if (graph.nodes[i].global) continue;
    if (has_shrunk && graph.nodes[i].extent[axis] == size) return i;
    has_shrunk = has_shrunk || graph.nodes[i].extent[axis] < size;
  }
  return node;
}

// What a size that was baked in at the export becomes at this input size. Exporters keep a factor
// as a scale, so a size most likely was another tensor's. Failing that, it is the same part
// of the image, rounded down, or else the same multiple of the node's input.
Index unbake(const Lowering& on, int input, int axis, Index size) {
  const Graph& then = *on.exported();
  const Graph& now = on.graph();
  if (then.nodes.front().extent[axis] == now.nodes.front().extent[axis]) return size;
  if (then.nodes.size() < now.nodes.size()) on.refuse(text("the size {} is baked into it", size));
  const Index from = then.nodes[input].extent[axis];
  const Index given = on[input].extent[axis];
  if (!on[input].global && size == from)
    return on[skip_connection_of(then, input, axis)].extent[axis];
  for (auto i = std::ssize(now.nodes) - 1; i >= 0; --i) {
    if (now.nodes[i].global || then.nodes[i].extent[axis] != size) continue;
    // Whatever else had the image's size, only the image is sure to keep it.
    return now.nodes[size == then.nodes.front().extent[axis] ? 0 : i].extent[axis];
  }
  const Index whole = then.nodes.front().extent[axis];
  if (size > from && whole % size == 0) return now.nodes.front().extent[axis] / (whole / size);
  if (!on[input].global && size % from == 0) return given * (size / from);
  if (on[input].global || from % size != 0) {
    on.refuse(text("the size {} is baked into it, and follows from no other size", size));
  }
  if (given % (from / size) != 0)
    on.mismatch(axis, text("it shrinks {} by {}", given, from / size));
  return given / (from / size);
}

// With its channels first or last.
Tensor spatial_input(Lowering& on) {
  const Tensor tensor = materialized(on, on.tensor(0));
  const bool last =
      tensor.rank() == on.rank() + 2 && spatial_axis(tensor.dims[1]) == on.first_axis();
  if (!last) return Tensor::of(on.graph(), image_of(on, tensor));
  Tensor first = tensor;
  std::rotate(first.dims.begin() + 1, first.dims.end() - 1, first.dims.end());
  return Tensor::of(on.graph(), image_of(on, first), true);
}

// For each value of a Resize's or a Pad's list, the ONNX axis that it is for.
std::vector<Index> listed_axes(const Lowering& on, size_t input, size_t count) {
  const int dimensions = on.rank() + 2;
  std::vector<Index> axes = on.integers("axes", input);
  for (Index& axis : axes) axis = floor_mod(axis, dimensions);
  if (axes.empty()) {
    axes.resize(dimensions);
    std::iota(axes.begin(), axes.end(), 0);
  }
  if (axes.size() != count) on.refuse(text("it lists {} values for {} axes", count, axes.size()));
  return axes;
}

constexpr size_t kSizes = 3;  // Among the inputs of a Resize.

bool states_sizes(const Lowering& on) {
  return on.has_input(kSizes) && on.constant(kSizes).size() > 0;
}

std::array<Scaling, 3> read_scalings(const Lowering& on, const Tensor& tensor) {
  const int input = tensor.node;
  const bool by_size = states_sizes(on);
  const size_t scales = on.type() == "Upsample" || on.opset() < 11 ? 1 : 2;
  const std::vector<double> values = on.numbers("scales", by_size ? kSizes : scales);
  const std::vector<Index> axes = listed_axes(on, SIZE_MAX, values.size());

  std::array<Scaling, 3> scalings;
  for (const int a : kAxes) scalings[a].size = on[input].extent[a];
  for (size_t i = 0; i < axes.size(); ++i) {
    const std::optional<int> along = spatial_axis(tensor.dims[axes[i]]);
    if (!along) {
      const double unchanged = by_size && axes[i] > 0 ? on[input].channels : 1;
      if (values[i] == unchanged || (by_size && axes[i] == 0)) continue;
      on.refuse("it resizes the batch or the channels");
    }
    const int a = *along;
    const Index given = on[input].extent[a];
    if (by_size) {
      Index size = on.integers("", kSizes)[i];
      if (size < 1) on.mismatch(a, "its size is 0");
      if (!on.constant(kSizes)[i].depends_on_size && on.exported() != nullptr)
        size = unbake(on, input, a, size);
      scalings[a] = {size, Ratio::reduced(size, given)};
    } else {
      const Ratio ratio = ratio_of(on, values[i]);
      scalings[a] = {scaled_size(given, values[i], ratio), ratio};
    }
  }
  return scalings;
}

// Sets where output o lies in an input of `given` pixels.
void place(const Lowering& on, ResizeMap& map, const Scaling& scaling, Index given) {
  const bool legacy = on.type() == "Upsample" || on.opset() < 11;
  const std::string mode =
      on.string_attribute("coordinate_transformation_mode", legacy ? "asymmetric" : "half_pixel");
  const auto [out, in] = scaling.ratio;
  if (static_cast<double>(std::max(out, in)) * static_cast<double>(std::max(scaling.size, given)) >
      0x1p58) {
    on.refuse("its positions pass 64 bits");
  }
  const auto set = [&](Index slope, Index offset, Index divisor) {
    map.slope = slope;
    map.offset = offset;
    map.divisor = divisor;
  };
  if (mode == "asymmetric") return set(in, 0, out);
  if (scaling.size == 1 && (mode == "align_corners" || mode == "pytorch_half_pixel"))
    return set(0, 0, 1);
  if (mode == "align_corners") return set(given - 1, 0, scaling.size - 1);
  if (mode == "half_pixel" || mode == "pytorch_half_pixel") return set(2 * in, in - out, 2 * out);
  if (mode == "half_pixel_symmetric")
    return set(2 * in, in - out + given * out - scaling.size * in, 2 * out);
  if (mode == "tf_half_pixel_for_nn") return set(2 * in, in, 2 * out);
  on.refuse(text("its coordinate mode is {}", mode));
}

ResizeMap read_filter(const Lowering& on) {
  using Filter = ResizeMap::Filter;
  using Rounding = ResizeMap::Rounding;
  const std::string mode = on.string_attribute("mode", "nearest");
  const std::string rounding =
      on.string_attribute("nearest_mode", on.opset() < 11 ? "floor" : "round_prefer_floor");
  if (mode != "nearest" && mode != "cubic" && !mode.ends_with("linear"))
    on.refuse(text("its mode is {}", mode));
  if (on.string_attribute("coordinate_transformation_mode", "") == "tf_crop_and_resize")
    on.refuse("its coordinate mode is tf_crop_and_resize");
  if (on.string_attribute("keep_aspect_ratio_policy", "stretch") != "stretch")
    on.refuse("it keeps the aspect ratio");
  return {.filter = mode == "nearest" ? Filter::nearest
                    : mode == "cubic" ? Filter::cubic
                                      : Filter::linear,
          .rounding = rounding == "floor"               ? Rounding::down
                      : rounding == "ceil"              ? Rounding::up
                      : rounding == "round_prefer_ceil" ? Rounding::half_up
                                                        : Rounding::half_down,
          .cubic_a = static_cast<float>(on.number("cubic_coeff_a", -0.75)),
          .exclude_outside = on.integer("exclude_outside", 0) != 0};
}

void lower_resize(Lowering& on) {
  const Tensor input_tensor = spatial_input(on);
  const int input = input_tensor.node;
  const std::array<Scaling, 3> scalings = read_scalings(on, input_tensor);
  Resample op;
  for (const int a : kAxes) {
    const auto [size, ratio] = scalings[a];
    if (size < 1) on.mismatch(a, "its input is too small");
    if (ratio.out < ratio.in && on.integer("antialias", 0) != 0)
      on.refuse("it shrinks with antialias");
    ResizeMap map = read_filter(on);
    // Before opset 11 this was unspecified, and ONNX Runtime rounds up when it shrinks.
    if (on.opset() < 11 && ratio.out < ratio.in) map.rounding = ResizeMap::Rounding::up;
    if (ratio.out != ratio.in) place(on, map, scalings[a], on[input].extent[a]);
    op.axes[a] = {map, on[input].extent[a], size,
                  static_cast<double>(ratio.in) / static_cast<double>(ratio.out)};
  }
  const int resized = on.add(op, {input});
  if (states_sizes(on)) on.inherit_geometry_by_size(resized);
  on.set_output(input_tensor.over(on.graph(), resized).value());
}

// One axis after the other, so that a ring never holds a bin's worth of whole rows. An axis with
// 0 bins keeps its size.
void lower_adaptive_pool(Lowering& on) {
  int node = on.image(0);
  const std::vector<Index> bins = on.integers("bins");
  if (std::ssize(bins) != on.rank() || std::ranges::min(bins) < 0)
    on.refuse(text("its bins are {}", join(bins)));
  for (int a = kX; a >= on.first_axis(); --a) {
    const Index given = on[node].extent[a];
    const Index count = bins[a - on.first_axis()];
    if (count == 0) continue;
    Resample op = Resample::identity(on[node].extent);
    op.maximum = on.type().ends_with("MaxPool");
    op.axes[a] = {ResizeMap{.slope = given, .divisor = count, .filter = ResizeMap::Filter::area},
                  given, count, static_cast<double>(given) / static_cast<double>(count)};
    node = on.add(op, {node});
  }
  on.set_image_output(node);
}

// Adds channels of one value at either end.
int with_channels(Lowering& on, int node, Index before, Index after, float fill) {
  const int channels = on[node].channels;
  if (before == 0 && after == 0) return node;
  if (std::min(before, after) < 0 || std::max(before, after) > kMaxChannels)
    on.refuse(text("it pads the channels by {} and {}", before, after));
  const Tensor first = Tensor::of(on.graph(), gathered(on, node, {0}));
  const int plain = broadcast_to(on, Constant::of_floats({}, {fill}), first).node;
  std::vector<int> order(before + channels + after, channels);
  std::iota(order.begin() + before, order.end() - after, 0);
  return gathered(on, on.add(Concat{}, {node, plain}), std::move(order));
}

void lower_pad(Lowering& on) {
  constexpr std::array<std::string_view, 4> kModes = {"constant", "edge", "reflect", "wrap"};
  const Tensor tensor = spatial_input(on);
  const Index channel_axis = spatial_axis(tensor.dims[1]) ? on.rank() + 1 : 1;
  int input = tensor.node;
  const auto mode =
      std::ranges::find(kModes, on.string_attribute("mode", "constant")) - kModes.begin();
  if (mode == std::ssize(kModes))
    on.refuse(text("its mode is {}", on.string_attribute("mode", "")));
  const std::vector<Index> pads = on.integers("pads", 1);
  const std::vector<Index> axes = listed_axes(on, 3, pads.size() / 2);

  Resample op = Resample::identity(on[input].extent);
  op.fill = static_cast<float>(on.number("value", 0, 2));
  for (size_t i = 0; i < axes.size(); ++i) {
    const Index before = pads[i];
    const Index after = pads[axes.size() + i];
    if (before == 0 && after == 0) continue;
    if (axes[i] == channel_axis && mode == 0) {
      input = with_channels(on, input, before, after, op.fill);
      continue;
    }
    const std::optional<int> along = spatial_axis(tensor.dims[axes[i]]);
    if (!along) on.refuse("it pads the batch or the channels");
    if (mode > 1 && std::min(before, after) < 0) on.refuse("it both crops and reflects or wraps");
    const int a = *along;
    op.axes[a].rule = PadMap{before, static_cast<Border>(mode)};
    op.axes[a].output_size += before + after;
  }
  on.set_output(Tensor::of(on.graph(), on.add(op, {input}), channel_axis != 1));
}

// One channel can be repeated, and a statistic of the whole image can be spread over it.
void lower_expand(Lowering& on) {
  const std::vector<Index> asked = on.integers("", 1);
  std::vector<Index> shape = on.tensor(0).shape();
  if (asked.size() > shape.size()) on.refuse("it adds axes");
  for (size_t back = 1; back <= asked.size(); ++back) {
    Index& side = shape[shape.size() - back];
    if (side == 1 && back < shape.size()) side = asked[asked.size() - back];
  }
  if (shape == on.tensor(0).shape()) return on.set_output(on.tensor(0));
  int input = on.image(0);
  if (shape[1] < 1 || shape[1] > kMaxChannels) on.refuse(text("it makes {} channels", shape[1]));
  if (shape[1] != on[input].channels) input = gathered(on, input, std::vector(shape[1], 0));
  if (shape == Tensor::of(on.graph(), input).shape()) return on.set_image_output(input);
  if (!on[input].global) on.refuse("it repeats pixels");
  Resample op;
  for (int a = on.first_axis(); a <= kX; ++a) {
    Index size = shape[a - on.first_axis() + 2];
    if (!on.depends_on_size(1) && on.exported() != nullptr) size = unbake(on, input, a, size);
    op.axes[a] = {ResizeMap{.slope = 0}, 1, size, 1 / static_cast<double>(size)};
  }
  const int spread = on.add(op, {input});
  on.inherit_geometry_by_size(spread);
  on.set_image_output(spread);
}

constexpr Operator kResizeOperators[] = {{"Expand", lower_expand},
                                         {"Resize", lower_resize},
                                         {"Upsample", lower_resize},
                                         {"Pad", lower_pad},
                                         {"tilewise.AdaptiveAveragePool", lower_adaptive_pool},
                                         {"tilewise.AdaptiveMaxPool", lower_adaptive_pool}};

}  // namespace

std::span<const Operator> resize_operators() { return kResizeOperators; }

}  // namespace tilewise
