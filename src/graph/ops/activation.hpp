#pragma once

#include <limits>

#include "graph/ops/rules.hpp"

namespace tilewise {

inline constexpr float kInfinity = std::numeric_limits<float>::infinity();

/// ReLU, leaky ReLU and clipping in one: negative values are scaled, then all are clamped.
struct ReluClip {
  float slope = 1;
  float low = -kInfinity;
  float high = kInfinity;

  bool operator==(const ReluClip&) const = default;
  float operator()(float x) const { return std::clamp(x < 0 ? x * slope : x, low, high); }

  static constexpr OpTraits kTraits = {"ReluClip", OpKind::pointwise, OpTraits::keeps_shape};
  void backward(BackwardBuilder& graph, int dy) const;
};

/// The 256 values that an 8-bit tensor can stand for: `scale` * (q - `zero_point`), for q from 0.
struct Grid8 {
  static constexpr float kLast = 255;
  bool operator==(const Grid8&) const = default;

  float scale = 1;
  float zero_point = 0;
};

struct Activation {
  enum class Kind {
    elu,           ///< beta * (x, or alpha * (exp(x) - 1) below 0)
    hard_sigmoid,  ///< alpha * x + beta, clamped to 0..1
    hard_swish,
    sigmoid,
    tanh,
    softplus,
    softsign,
    swish,  ///< x * sigmoid(alpha * x)
    mish,
    gelu,
    gelu_tanh,
    erf,
    exp,
    log,
    power,  ///< x to the alpha
    sqrt,
    abs,
    quantize,  ///< The nearest value of `Grid8{alpha, beta}`, with ties to even
    greater,   ///< 1 above alpha, else 0
  };
  static constexpr std::string_view kNames[] = {
      "Elu",   "HardSigmoid", "HardSwish", "Sigmoid",  "Tanh",   "Softplus", "Softsign",
      "Swish", "Mish",        "Gelu",      "GeluTanh", "Erf",    "Exp",      "Log",
      "Pow",   "Sqrt",        "Abs",       "Quantize", "Greater"};
  static_assert(std::size(kNames) == static_cast<size_t>(Kind::greater) + 1);

  Kind kind = Kind::sigmoid;
  float alpha = 1;
  float beta = 1;

  static constexpr OpTraits kTraits = {"Activation", OpKind::pointwise, OpTraits::keeps_shape};
  std::string describe() const { return std::string(kNames[static_cast<int>(kind)]); }
  void backward(BackwardBuilder& graph, int dy) const;
};

}  // namespace tilewise
