#include "graph/ops/activation.hpp"

#include "graph/autodiff/backward_builder.hpp"

namespace tilewise {

void ReluClip::backward(BackwardBuilder& graph, int dy) const {
  graph.accumulate(graph.input(0), graph.through_relu(*this, dy));
}

// A switch without a default, so that the compiler reports a kind that has no name.
std::string Activation::describe() const {
  using enum Kind;
  switch (kind) {
    case elu: return "Elu";
    case hard_sigmoid: return "HardSigmoid";
    case hard_swish: return "HardSwish";
    case sigmoid: return "Sigmoid";
    case tanh: return "Tanh";
    case softplus: return "Softplus";
    case softsign: return "Softsign";
    case swish: return "Swish";
    case mish: return "Mish";
    case gelu: return "Gelu";
    case gelu_tanh: return "GeluTanh";
    case erf: return "Erf";
    case exp: return "Exp";
    case log: return "Log";
    case power: return "Pow";
    case sqrt: return "Sqrt";
    case abs: return "Abs";
    case step: return "Greater";
  }
  return std::string(kTraits.name);
}

void Activation::backward(BackwardBuilder& graph, int dy) const {
  graph.accumulate_vjp({*this}, {dy, graph.input(0)});
}

}  // namespace tilewise
