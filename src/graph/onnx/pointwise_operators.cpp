// Operators that treat each pixel alone.

#include <cmath>

#include "graph/onnx/operators.hpp"

namespace tilewise {
namespace {

using Tensor = Lowering::Tensor;
using Kind = Activation::Kind;

void yield_unary(Lowering& on, Op op) { on.yield(on.add(std::move(op), {on.tensor(0)})); }

float parameter(const Lowering& on, std::string_view name, double fallback) {
  return static_cast<float>(on.number(name, fallback));
}

template <Kind kKind>
void lower_activation(Lowering& on) {
  yield_unary(on, Activation{kKind});
}

void lower_clip(Lowering& on) {
  const auto bound = [&](std::string_view name, size_t input, float fallback) {
    const std::vector<double> given = on.numbers(name, input);
    return given.empty() ? fallback : static_cast<float>(given.front());
  };
  const float high = bound("max", 2, kInfinity);
  yield_unary(on, Rectifier{.low = std::min(bound("min", 1, -kInfinity), high), .high = high});
}

// A constant that broadcasts against `input` with one value, or with one for each channel.
std::vector<float> per_channel(const Lowering& on, size_t index, Tensor input) {
  const Constant& constant = on.constant(index);
  const Index channels = on[input].channels;
  const Index channel_axis = std::ssize(constant.shape) - input.dimensions + 1;
  const bool along_channels = channel_axis >= 0 && channel_axis <= 1 &&
                              constant.size() == channels &&
                              constant.shape[channel_axis] == channels;
  if ((constant.size() != 1 && !along_channels) || channel_axis > 1) {
    on.refuse(text("its constant of shape {} is not one value for each channel",
                   join(constant.shape, " x ")));
  }
  std::vector<float> values(channels);
  for (Index c = 0; c < channels; ++c)
    values[c] = static_cast<float>(constant[c % constant.size()].value);
  return values;
}

ChannelAffine identity_for(const Lowering& on, Tensor input) {
  return {std::vector<float>(on[input].channels, 1), std::vector<float>(on[input].channels, 0)};
}

Op with_constant(const Lowering& on, Binary::Kind kind, Tensor input, size_t index) {
  const std::vector<float> values = per_channel(on, index, input);
  if (kind == Binary::Kind::maximum || kind == Binary::Kind::minimum) {
    if (on.constant(index).size() != 1) on.refuse("its constant must be one value");
    return kind == Binary::Kind::maximum ? Rectifier{.low = values[0]}
                                         : Rectifier{.high = values[0]};
  }
  if (kind == Binary::Kind::divide && index == 0) on.refuse("it divides a constant by the image");
  ChannelAffine op = identity_for(on, input);
  for (size_t c = 0; c < values.size(); ++c) {
    if (kind == Binary::Kind::add) op.shift[c] = values[c];
    if (kind == Binary::Kind::multiply) op.scale[c] = values[c];
    if (kind == Binary::Kind::divide) op.scale[c] = 1 / values[c];
    if (kind == Binary::Kind::subtract) {
      op.scale[c] = index == 0 ? -1 : 1;
      op.shift[c] = -op.scale[c] * values[c];
    }
  }
  return op;
}

template <Binary::Kind kKind>
void lower_binary(Lowering& on) {
  Tensor result = on.tensor(on.is_constant(0) ? 1 : 0);
  for (size_t i = on.is_constant(0) ? 0 : 1; i < on.input_count(); i += i == 0 ? 2 : 1) {
    if (on.is_constant(i)) {
      result = on.add(with_constant(on, kKind, result, i), {result});
      continue;
    }
    const int left = on[result].channels;
    const int right = on[on.tensor(i)].channels;
    if (left != right && left != 1 && right != 1)
      on.refuse(text("its inputs have {} and {} channels", left, right));
    result = on.add(Binary{kKind}, {result, on.tensor(i)}, std::max(left, right));
  }
  on.yield(result);
}

void lower_batch_norm(Lowering& on) {
  const Tensor input = on.tensor(0);
  if (on.integer("training_mode", 0) != 0) on.refuse("it was exported in training mode");
  const auto vector = [&](size_t i) {
    if (on.constant(i).size() != on[input].channels)
      on.refuse("its statistics have the wrong length");
    return on.numbers("", i);
  };
  const auto gain = vector(1), bias = vector(2), mean = vector(3), variance = vector(4);
  const double epsilon = on.number("epsilon", 1e-5);
  ChannelAffine op = identity_for(on, input);
  for (size_t c = 0; c < gain.size(); ++c) {
    const double scale = gain[c] / std::sqrt(variance[c] + epsilon);
    op.scale[c] = static_cast<float>(scale);
    op.shift[c] = static_cast<float>(bias[c] - mean[c] * scale);
  }
  yield_unary(on, op);
}

void lower_prelu(Lowering& on) {
  ChannelAffine op = identity_for(on, on.tensor(0));
  op.negative_scale = per_channel(on, 1, on.tensor(0));
  yield_unary(on, op);
}

void lower_negation(Lowering& on) {
  ChannelAffine op = identity_for(on, on.tensor(0));
  std::ranges::fill(op.scale, -1.0F);
  yield_unary(on, op);
}

template <bool kLogarithm>
void lower_softmax(Lowering& on) {
  const Tensor input = on.tensor(0);
  // Before opset 13 it covered all axes from the given one on.
  const bool flattens = on.opset() < 13;
  if (on.axis(flattens ? 1 : -1, input.dimensions) != 1 || (flattens && !on[input].global)) {
    on.refuse("it is supported only across the channels, from opset 13");
  }
  yield_unary(on, Softmax{kLogarithm});
}

constexpr Operator kOperators[] = {
    {"Add", lower_binary<Binary::Kind::add>, fold_arithmetic},
    {"Sum", lower_binary<Binary::Kind::add>},
    {"Sub", lower_binary<Binary::Kind::subtract>, fold_arithmetic},
    {"Mul", lower_binary<Binary::Kind::multiply>, fold_arithmetic},
    {"Div", lower_binary<Binary::Kind::divide>, fold_arithmetic},
    {"Max", lower_binary<Binary::Kind::maximum>},
    {"Min", lower_binary<Binary::Kind::minimum>},
    {"Neg", lower_negation},
    {"BatchNormalization", lower_batch_norm},
    {"Relu", [](Lowering& on) { yield_unary(on, Rectifier{.low = 0}); }},
    {"LeakyRelu",
     [](Lowering& on) { yield_unary(on, Rectifier{.slope = parameter(on, "alpha", 0.01)}); }},
    {"PRelu", lower_prelu},
    {"Clip", lower_clip},
    {"Elu",
     [](Lowering& on) { yield_unary(on, Activation{Kind::elu, parameter(on, "alpha", 1)}); }},
    {"Selu",
     [](Lowering& on) {
       yield_unary(on, Activation{Kind::elu, parameter(on, "alpha", 1.67326319),
                                  parameter(on, "gamma", 1.05070102)});
     }},
    {"HardSigmoid",
     [](Lowering& on) {
       yield_unary(on, Activation{Kind::hard_sigmoid, parameter(on, "alpha", 0.2),
                                  parameter(on, "beta", 0.5)});
     }},
    {"Gelu",
     [](Lowering& on) {
       yield_unary(
           on, Activation{on.word("approximate", "none") == "tanh" ? Kind::gelu_tanh : Kind::gelu});
     }},
    {"HardSwish", lower_activation<Kind::hard_swish>},
    {"Sigmoid", lower_activation<Kind::sigmoid>},
    {"Tanh", lower_activation<Kind::tanh>},
    {"Softplus", lower_activation<Kind::softplus>},
    {"Mish", lower_activation<Kind::mish>},
    {"Erf", lower_activation<Kind::erf>},
    {"Exp", lower_activation<Kind::exp>},
    {"Sqrt", lower_activation<Kind::sqrt>},
    {"Abs", lower_activation<Kind::abs>},
    {"Softmax", lower_softmax<false>},
    {"LogSoftmax", lower_softmax<true>},
};

}  // namespace

std::span<const Operator> pointwise_operators() { return kOperators; }

}  // namespace tilewise
