// QuantizeLinear and DequantizeLinear. A quantised tensor is a node of floats that are its
// integers. Between a pair of these operators there is just one node, which rounds to their grid,
// and a convolution that reads such a node may compute in int8.

#include <cmath>

#include "model/onnx/lowering/operators.hpp"

namespace tilewise {
namespace {

constexpr int kOnnxUint8 = 2;
constexpr int kOnnxInt8 = 3;
constexpr int kOnnxInt32 = 6;
constexpr float kSignedOffset = 128;

// The current node's scales and zero points: one of each, or one for each index along an axis.
struct Quantization {
  explicit Quantization(const Lowering& on) : scales(on.numbers("", 1)), zeros(on.numbers("", 2)) {
    if (zeros.empty()) zeros.resize(scales.size());
    if (on.integer("block_size", 0) != 0) on.refuse("it has a scale for each block");
    if (scales.empty() || zeros.size() != scales.size())
      on.refuse("its scales and its zero points differ in number");
    if (!on.is_constant(0) && scales.size() > 1) on.refuse("an image has a scale for each channel");
    if (scales.size() == 1) return;
    const std::vector<Index>& shape = on.constant(0).shape;
    axis = on.axis(1, static_cast<int>(shape.size()));
    if (shape[axis] != std::ssize(scales)) on.refuse("its scales do not fit their axis");
    period = std::reduce(shape.begin() + axis + 1, shape.end(), Index{1}, std::multiplies());
  }

  // Returns `convert(value, scale, zero point)` for each of a constant's values, once they are
  // used.
  template <class Convert>
  Weights applied_to(const Constant& given, Convert convert) const {
    return Weights::computed(given.size(), [*this, given, convert] {
      std::vector<float> values;
      values.reserve(given.size());
      const auto add = [&](double value) {
        const size_t i = values.size() / period % scales.size();
        values.push_back(convert(static_cast<float>(value), static_cast<float>(scales[i]),
                                 static_cast<float>(zeros[i])));
      };
      for (const Constant::Number& number : given.numbers) add(number.value);
      if (given.floats)
        given.floats.scan([&](std::span<const float> some) { std::ranges::for_each(some, add); });
      return values;
    });
  }

  std::vector<double> scales;
  std::vector<double> zeros;
  Index axis = 0;
  Index period = 1;  // The consecutive values that share a scale.
};

int quantized_type(const Lowering& on) {
  const Index stated = on.integer("output_dtype", 0);
  const Index type = on.has_input(2) ? on.constant(2).stored_type
                     : stated != 0   ? stated
                                     : kOnnxUint8;
  if (type != kOnnxUint8 && type != kOnnxInt8) on.refuse("it is supported only for 8 bits");
  return static_cast<int>(type);
}

ChannelAffine uniform_affine(int channels, double scale, double shift) {
  return {std::vector(channels, static_cast<float>(scale)),
          std::vector(channels, static_cast<float>(shift))};
}

bool is_max_pool(const Graph::Node& node) {
  const auto* pool = node.as<Resample>();
  return pool != nullptr && pool->maximum && !pool->indices;
}

// Adds a copy of a node that has other inputs.
int with_inputs(Lowering& on, int node, const std::function<int(int)>& change) {
  std::vector<int> inputs = on[node].inputs;
  std::ranges::transform(inputs, inputs.begin(), change);
  return on.add(on[node].op.value(), inputs);
}

// The parts of a concatenation are rounded apart, so that a convolution can still read them in
// place.
int rounded_to(Lowering& on, int node, const Grid8& grid) {
  if (grid_of(on, node) == grid) return node;
  if (on[node].as<Concat>() != nullptr)
    return with_inputs(on, node, [&](int part) { return rounded_to(on, part, grid); });
  return on.add(Activation{Activation::Kind::quantize, grid.scale, grid.zero_point}, {node});
}

void lower_quantize(Lowering& on) {
  const Quantization given(on);
  const double scale = given.scales.front();
  if (!(scale > 0) || !std::isnormal(static_cast<float>(1 / scale)))
    on.refuse(text("its scale is {}", scale));
  const float offset = quantized_type(on) == kOnnxInt8 ? kSignedOffset : 0;
  Tensor tensor = on.tensor(0);
  tensor.node =
      rounded_to(on, tensor.node,
                 {static_cast<float>(scale), static_cast<float>(given.zeros.front()) + offset});
  on.set_output(add_unary(
      on, uniform_affine(on[tensor.node].channels, 1 / scale, given.zeros.front()), tensor));
}

int dequantized(Lowering& on, int node, double scale, double zero) {
  const ChannelAffine inverse = uniform_affine(on[node].channels, 1 / scale, zero);
  if (const auto* op = on[node].as<ChannelAffine>(); op != nullptr && op->scale == inverse.scale &&
                                                     op->shift == inverse.shift &&
                                                     op->negative_scale.empty())
    return on[node].inputs.front();
  if (is_max_pool(on[node]) && scale > 0)
    return with_inputs(on, node, [&](int input) { return dequantized(on, input, scale, zero); });
  return on.add(uniform_affine(on[node].channels, scale, -zero * scale), {node});
}

void lower_dequantize(Lowering& on) {
  const Quantization given(on);
  Tensor tensor = on.tensor(0);
  tensor.node = dequantized(on, tensor.node, given.scales.front(), given.zeros.front());
  on.set_output(tensor);
}

void fold_quantize(Lowering& on) {
  const int type = quantized_type(on);
  const float low = type == kOnnxInt8 ? -kSignedOffset : 0;
  const auto round = [low](float value, float scale, float zero) {
    return std::clamp(std::nearbyint(value / scale) + zero, low, low + Grid8::kLast);
  };
  on.set_output(Constant{.shape = on.constant(0).shape,
                         .floats = Quantization(on).applied_to(on.constant(0), round),
                         .integral = true,
                         .stored_type = type});
}

void fold_dequantize(Lowering& on) {
  const Quantization given(on);
  const Constant& stored = on.constant(0);
  const int type = stored.stored_type;
  if (type != kOnnxUint8 && type != kOnnxInt8 && type != kOnnxInt32)
    on.refuse("it is supported only for 8 or 32 bits");
  const auto has_zero = [&](double zero) {
    return std::ranges::count(given.zeros, zero) == std::ssize(given.zeros);
  };
  if (given.axis == 0 && type != kOnnxInt32) {
    const auto centred = [](float value, float /*scale*/, float zero) { return value - zero; };
    on.set_integer_form(
        {stored.floats && has_zero(0) ? stored.floats : given.applied_to(stored, centred),
         given.scales, has_zero(type == kOnnxInt8 ? 0 : kSignedOffset)});
  }
  const auto scaled = [](float value, float scale, float zero) { return (value - zero) * scale; };
  on.set_output(Constant{.shape = stored.shape, .floats = given.applied_to(stored, scaled)});
}

constexpr Operator kQuantizedOperators[] = {{"QuantizeLinear", lower_quantize},
                                            {"DequantizeLinear", lower_dequantize}};
constexpr Operator kQuantizedFoldings[] = {{"QuantizeLinear", fold_quantize},
                                           {"DequantizeLinear", fold_dequantize}};

}  // namespace

std::optional<Grid8> grid_of(const Lowering& on, int node) {
  const Graph::Node& own = on[node];
  if (const auto* op = own.as<Activation>();
      op != nullptr && op->kind == Activation::Kind::quantize)
    return Grid8{op->alpha, op->beta};
  if (!is_max_pool(own) && own.as<Concat>() == nullptr) return std::nullopt;
  const std::optional<Grid8> first = grid_of(on, own.inputs.front());
  const auto agrees = [&](int part) { return grid_of(on, part) == first; };
  return std::all_of(own.inputs.begin() + 1, own.inputs.end(), agrees) ? first : std::nullopt;
}

std::span<const Operator> quantized_operators() { return kQuantizedOperators; }
std::span<const Operator> quantized_foldings() { return kQuantizedFoldings; }

}  // namespace tilewise
