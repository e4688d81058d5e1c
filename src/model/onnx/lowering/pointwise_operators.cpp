// Operators that treat each value alone.

#include <cmath>

#include "array/array.hpp"
#include "model/onnx/lowering/arrange.hpp"
#include "model/onnx/lowering/operators.hpp"

namespace tilewise {
namespace {

using Kind = Activation::Kind;
using enum Binary::Kind;

void yield_unary(Lowering& on, Op op) { on.set_output(add_unary(on, std::move(op), on.tensor(0))); }

float parameter(const Lowering& on, std::string_view name, double fallback) {
  return static_cast<float>(on.number(name, fallback));
}

Constant scalar(double value) { return Constant::of_floats({}, {static_cast<float>(value)}); }

template <Kind kKind>
void lower_activation(Lowering& on) {
  yield_unary(on, Activation{kKind});
}

void lower_clip(Lowering& on) {
  const auto high = static_cast<float>(on.number("max", kInfinity, 2));
  const auto low = static_cast<float>(on.number("min", -kInfinity, 1));
  yield_unary(on, ReluClip{.low = std::min(low, high), .high = high});
}

// Broadcasting adds axes at the front.
Tensor with_dimensions(Tensor tensor, size_t dimensions) {
  if (dimensions > tensor.dims.size())
    tensor.dims.insert(tensor.dims.begin(), dimensions - tensor.dims.size(), {});
  return tensor;
}

// Makes room for a constant that has more channels, by repeating the tensor's.
Tensor repeated_for(Lowering& on, Tensor tensor, std::span<const Index> shape) {
  tensor = with_dimensions(std::move(tensor), shape.size());
  for (size_t back = 1; back <= shape.size(); ++back) {
    Dim& side = tensor.dims[tensor.dims.size() - back];
    const Index wanted = shape[shape.size() - back];
    const int channels = on[tensor.node].channels;
    const bool spatial = std::ranges::any_of(side, &SubAxis::is_spatial);
    if (size_of(side) > 1 || wanted == 1 || spatial || wanted > kMaxChannels / channels) continue;
    std::vector<int> repeats(wanted * channels);
    for (size_t c = 0; c < repeats.size(); ++c) repeats[c] = static_cast<int>(c % channels);
    tensor.node = gathered(on, tensor.node, std::move(repeats));
    side = {{SubAxis::kChannels, wanted, channels}};
  }
  return tensor;
}

struct PerChannel {
  std::vector<float> values;
  std::optional<ParamRef> origin;
};

// Its value for each channel of the tensor, which may first have to be rearranged.
PerChannel per_channel(Lowering& on, const Constant& constant, Tensor& tensor) {
  if (constant.size() > 1) tensor = materialized(on, tensor);
  tensor = repeated_for(on, tensor, constant.shape);
  const auto places = tensor.broadcast_indices(constant.shape, on[tensor.node].channels);
  if (!places || constant.size() == 0) {
    on.refuse(text("its constant of shape {} is not one value for each channel",
                   join(constant.shape, " x ")));
  }
  std::vector<float> values(places->size());
  std::ranges::transform(*places, values.begin(),
                         [&](Index i) { return static_cast<float>(constant[i].value); });
  if (!constant.param_ref) return {std::move(values)};
  return {std::move(values),
          constant.param_ref->gathered([all = *places](Index c) { return all[c]; })};
}

ChannelAffine identity_for(size_t channels) {
  return {std::vector<float>(channels, 1), std::vector<float>(channels, 0)};
}

Tensor with_constant_first(Lowering& on, Binary::Kind kind, const Constant& left, Tensor right) {
  if (kind == subtract)
    return add_binary(on, add, add_binary(on, multiply, right, scalar(-1)), left);
  if (kind == divide)
    return add_binary(on, multiply, add_unary(on, Activation{Kind::power, -1}, std::move(right)),
                      left);
  return add_binary(on, kind, right, left);
}

template <Binary::Kind kKind>
Tensor all_combined(Lowering& on) {
  Tensor result = on.is_constant(0) ? with_constant_first(on, kKind, on.constant(0), on.tensor(1))
                                    : on.tensor(0);
  for (size_t i = on.is_constant(0) ? 2 : 1; i < on.input_count(); ++i) {
    result = on.is_constant(i) ? add_binary(on, kKind, result, on.constant(i))
                               : add_binary(on, kKind, result, on.tensor(i));
  }
  return result;
}

template <Binary::Kind kKind>
void lower_binary(Lowering& on) {
  for (size_t i = 0; i < on.input_count() && kKind == divide; ++i) {
    if (on.is_constant(i) && on.constant(i).integral) on.refuse("it divides integers");
  }
  on.set_output(all_combined<kKind>(on));
}

// Truth is 1 or 0.
template <bool kGreater>
void lower_comparison(Lowering& on) {
  const Tensor excess =
      add_binary(on, multiply, all_combined<subtract>(on), scalar(kGreater ? 1 : -1));
  on.set_output(add_unary(on, Activation{Kind::greater, 0}, excess));
}

void lower_where(Lowering& on) {
  const Tensor chosen = on.tensor(0);
  const auto part = [&](const Tensor& mask, size_t i) {
    return add_binary(on, where, mask,
                      on.is_constant(i) ? broadcast_to(on, on.constant(i), mask) : on.tensor(i));
  };
  const Tensor first = part(chosen, 1);
  on.set_output(add_binary(on, add, first, part(add_binary(on, subtract, chosen, scalar(1)), 2)));
}

void lower_batch_norm(Lowering& on) {
  const Tensor input = on.tensor(0);
  if (!on.training_key() && (on.integer("training_mode", 0) != 0 || on.output_count() > 1))
    on.refuse("it was exported in training mode");
  const auto gain = on.numbers("", 1), bias = on.numbers("", 2), mean = on.numbers("", 3),
             variance = on.numbers("", 4);
  if (input.rank() < 2 || bias.size() != gain.size() || mean.size() != gain.size() ||
      variance.size() != gain.size())
    on.refuse("its statistics have the wrong length");
  if (on.training_key()) return lower_batch_norm_in_training(on);
  std::vector<float> scale(gain.size());
  std::vector<float> shift(gain.size());
  for (size_t c = 0; c < gain.size(); ++c) {
    const double factor = 1 / std::sqrt(variance[c] + on.number("epsilon", 1e-5));
    scale[c] = static_cast<float>(factor);
    shift[c] = static_cast<float>(-mean[c] * factor);
  }
  Tensor tensor = input;
  const auto of_channels = [&](Constant list) {
    list.shape.assign(input.rank() - 1, 1);
    list.shape[0] = std::ssize(gain);
    return per_channel(on, list, tensor);
  };
  const ParamProvenance::Stage first = {of_channels(Constant::of_floats({}, scale)).values,
                                        of_channels(Constant::of_floats({}, shift)).values};
  const auto [gains, gain_origin] = of_channels(on.constant(1));
  const auto [biases, bias_origin] = of_channels(on.constant(2));
  ChannelAffine op = {first.scale, first.shift};
  for (size_t c = 0; c < gains.size(); ++c) {
    op.scale[c] *= gains[c];
    op.shift[c] = std::fma(op.shift[c], gains[c], biases[c]);
  }
  tensor = add_unary(on, std::move(op), tensor);
  if (gain_origin || bias_origin)
    on.provenance(tensor.node).stages = {first, {gains, biases, gain_origin, bias_origin}};
  on.set_output(tensor);
}

// A ReLU's derivative is told from its output, which a negative slope would not allow.
void yield_leaky(Lowering& on, const Constant& slope) {
  Tensor tensor = on.tensor(0);
  const auto [slopes, origin] = per_channel(on, slope, tensor);
  if (slope.size() == 1 && slopes[0] >= 0 && !origin)
    return on.set_output(add_unary(on, ReluClip{.slope = slopes[0]}, tensor));
  ChannelAffine op = identity_for(slopes.size());
  op.negative_scale = slopes;
  tensor = add_unary(on, std::move(op), tensor);
  on.provenance(tensor.node).slopes = origin;
  on.set_output(tensor);
}

void lower_power(Lowering& on) {
  if (on.constant(1).size() != 1) on.refuse("its exponent must be one value");
  yield_unary(on, Activation{Kind::power, static_cast<float>(on.constant(1)[0].value)});
}

void lower_celu(Lowering& on) {
  const float alpha = parameter(on, "alpha", 1);
  if (alpha <= 0) on.refuse(text("its alpha is {}", alpha));
  on.set_output(add_unary(on, Activation{Kind::elu, 1, alpha},
                          add_binary(on, divide, on.tensor(0), scalar(alpha))));
}

void lower_thresholded_relu(Lowering& on) {
  const Tensor above =
      add_unary(on, Activation{Kind::greater, parameter(on, "alpha", 1)}, on.tensor(0));
  on.set_output(add_binary(on, multiply, on.tensor(0), above));
}

// The leader's layout, with the other's spatial sides where it has none.
Tensor filled_with(const Tensor& leader, const Tensor& other) {
  Tensor result = leader;
  for (size_t i = 0; i < result.dims.size(); ++i) {
    if (size_of(result.dims[i]) == 1 && has_space(other.dims[i])) result.dims[i] = other.dims[i];
  }
  return result;
}

constexpr Operator kPointwiseOperators[] = {
    {"Add", lower_binary<add>},
    {"Sum", lower_binary<add>},
    {"Sub", lower_binary<subtract>},
    {"Mul", lower_binary<multiply>},
    {"Div", lower_binary<divide>},
    {"Max", lower_binary<maximum>},
    {"Min", lower_binary<minimum>},
    {"Mean",
     [](Lowering& on) {
       on.set_output(add_binary(on, divide, all_combined<add>(on),
                                scalar(static_cast<double>(on.input_count()))));
     }},
    {"Neg",
     [](Lowering& on) { on.set_output(add_binary(on, multiply, on.tensor(0), scalar(-1))); }},
    {"Greater", lower_comparison<true>},
    {"Less", lower_comparison<false>},
    {"Where", lower_where},
    {"Pow", lower_power},
    {"Reciprocal", [](Lowering& on) { yield_unary(on, Activation{Kind::power, -1}); }},
    {"BatchNormalization", lower_batch_norm},
    {"Relu", [](Lowering& on) { yield_unary(on, ReluClip{.low = 0}); }},
    {"LeakyRelu", [](Lowering& on) { yield_leaky(on, scalar(on.number("alpha", 0.01))); }},
    {"PRelu", [](Lowering& on) { yield_leaky(on, on.constant(1)); }},
    {"Clip", lower_clip},
    {"ThresholdedRelu", lower_thresholded_relu},
    {"Elu",
     [](Lowering& on) { yield_unary(on, Activation{Kind::elu, parameter(on, "alpha", 1)}); }},
    {"Celu", lower_celu},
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
       yield_unary(on,
                   Activation{on.string_attribute("approximate", "none") == "tanh" ? Kind::gelu_tanh
                                                                                   : Kind::gelu});
     }},
    {"Swish",
     [](Lowering& on) { yield_unary(on, Activation{Kind::swish, parameter(on, "alpha", 1)}); }},
    {"HardSwish", lower_activation<Kind::hard_swish>},
    {"Sigmoid", lower_activation<Kind::sigmoid>},
    {"Tanh", lower_activation<Kind::tanh>},
    {"Softplus", lower_activation<Kind::softplus>},
    {"Softsign", lower_activation<Kind::softsign>},
    {"Mish", lower_activation<Kind::mish>},
    {"Erf", lower_activation<Kind::erf>},
    {"Exp", lower_activation<Kind::exp>},
    {"Log", lower_activation<Kind::log>},
    {"Sqrt", lower_activation<Kind::sqrt>},
    {"Abs", lower_activation<Kind::abs>},
};

}  // namespace

Tensor add_unary(Lowering& on, Op op, Tensor tensor) {
  tensor.node = on.add(std::move(op), {tensor.node});
  return tensor;
}

Tensor broadcast_to(Lowering& on, const Constant& constant, const Tensor& tensor) {
  const Tensor zeros = add_unary(on, Activation{Kind::greater, kInfinity}, tensor);
  return add_binary(on, add, zeros, constant);
}

Tensor add_binary(Lowering& on, Binary::Kind kind, const Tensor& left, const Constant& right) {
  Tensor tensor = left;
  const auto [values, origin] = per_channel(on, right, tensor);
  if (kind == maximum || kind == minimum) {
    if (right.size() != 1) return add_binary(on, kind, tensor, broadcast_to(on, right, tensor));
    return add_unary(on, kind == maximum ? ReluClip{.low = values[0]} : ReluClip{.high = values[0]},
                     tensor);
  }
  ChannelAffine op = identity_for(values.size());
  for (size_t c = 0; c < values.size(); ++c) {
    if (kind == add || kind == subtract) op.shift[c] = kind == add ? values[c] : -values[c];
    if (kind == multiply || kind == divide)
      op.scale[c] = kind == multiply ? values[c] : 1 / values[c];
  }
  tensor = add_unary(on, op, tensor);
  if (origin && kind == add) on.provenance(tensor.node).stages = {{op.scale, op.shift, {}, origin}};
  if (origin && kind == multiply)
    on.provenance(tensor.node).stages = {{op.scale, op.shift, origin}};
  return tensor;
}

Tensor add_binary(Lowering& on, Binary::Kind kind, const Tensor& left, const Tensor& right) {
  const size_t dimensions = std::max(left.dims.size(), right.dims.size());
  std::array both = {with_dimensions(left, dimensions), with_dimensions(right, dimensions)};
  if (both[0].dims != both[1].dims) {
    for (Tensor& tensor : both) tensor = materialized(on, tensor);
    // The one with more channels leads, and the other's are put in its order.
    const int offset = on[both[1].node].channels > on[both[0].node].channels ? 1 : 0;
    Tensor& other = both[1 - offset];
    std::vector<Index> shape = other.shape();
    for (size_t i = 0; i < dimensions; ++i) {
      const Dim& led = both[offset].dims[i];
      if (!has_space(other.dims[i])) continue;
      if (has_channels(other.dims[i]) ||
          (size_of(led) > 1 &&
           !std::ranges::equal(led, other.dims[i], {}, &SubAxis::along, &SubAxis::along)))
        on.refuse("its inputs have their axes in different orders");
      shape[i] = 1;
    }
    const auto places = both[offset].broadcast_indices(shape, on[both[offset].node].channels);
    if (!places)
      on.refuse(
          text("its inputs are {} and {}", join(left.shape(), " x "), join(right.shape(), " x ")));
    const std::vector<int> own = channels_of(other.flattened(other.other_axes({})));
    std::vector<int> channels(places->size());
    std::ranges::transform(*places, channels.begin(), [&](Index place) { return own[place]; });
    if (own.size() > 1) other.node = gathered(on, other.node, std::move(channels));
    both[0].dims = filled_with(both[offset], other).dims;
  }

  return {on.add(Binary{kind}, {both[0].node, both[1].node}), both[0].dims};
}

std::span<const Operator> pointwise_operators() { return kPointwiseOperators; }

}  // namespace tilewise
