#include "graph/autodiff/backward_builder.hpp"

#include <utility>

#include "base/error.hpp"
#include "graph/autodiff/gradient.hpp"

namespace tilewise {
namespace {

const ReluClip* relu_clip_of(const Graph::Node& node) {
  const ReluClip* own = node.as<ReluClip>();
  if (const auto* op = node.as<Convolution>()) own = &op->relu_clip;
  if (const auto* op = node.as<Normalize>()) own = &op->relu_clip;
  return own != nullptr && *own != ReluClip{} ? own : nullptr;
}

}  // namespace

BackwardBuilder::BackwardBuilder(Graph graph, const GradientOptions& options)
    : graph_(std::move(graph)),
      options_(options),
      uses_(count_uses(graph_)),
      gradients_(graph_.nodes.size(), kNone),
      is_past_relu_(graph_.nodes.size()) {
  for (const Graph::Node& node : graph_.nodes) {
    const auto* activation = node.as<Activation>();
    const bool is_flat = node.detached || node.as<ArgMax>() != nullptr ||
                         (activation != nullptr && activation->kind == Activation::Kind::greater);
    const bool has_source =
        (requires_grad_.empty() && options.wrt_input) ||
        !node.param_provenance.parameters().empty() ||
        std::ranges::any_of(node.inputs, [&](int i) { return requires_grad(i); });
    requires_grad_.push_back(has_source && !is_flat);
  }
}

Gradient BackwardBuilder::run(int seed) && {
  if (options_.masked) graph_.forward = std::make_shared<const Graph>(graph_);
  current_ = graph_.outputs.front();
  gradients_[current_] =
      is_masked(current_) ? binary(Binary::Kind::where, mask_weights(current_), seed) : seed;
  const auto apply_rule = [&]<class T>(const T& op) {
    ensure(HasGradientRule<T>, "a derived operator is not differentiated");
    if constexpr (HasGradientRule<T>) op.backward(*this, gradients_[current_]);
  };
  for (; current_ >= graph_.input_count; --current_) {
    if (!has_gradient(current_) || !requires_grad(current_)) continue;
    node_ = graph_.nodes[current_];
    std::visit(apply_rule, *node_.op);
  }
  graph_.outputs.clear();
  if (options_.wrt_input) {
    constexpr Activation kZeros = {Activation::Kind::greater, kInfinity};
    graph_.outputs = {has_gradient(0) ? gradients_[0] : add(kZeros, {0}, 0)};
  }
  Gradient gradient = {.node_map = prune(graph_)};
  for (LayerGradient& layer : layers_) {
    for (int& node : layer.weight_nodes) node = gradient.node_map[node];
    if (layer.sums != kNone) layer.sums = gradient.node_map[layer.sums];
  }
  gradient.layers = std::move(layers_);
  gradient.graph = std::move(graph_);
  return gradient;
}

int BackwardBuilder::take_gradient(int node) { return std::exchange(gradients_[node], kNone); }

void BackwardBuilder::accumulate(int node, int part) {
  const int channels = (*this)[part].channels;
  if ((*this)[node].global && !(*this)[part].global)
    part = add(GlobalPool{GlobalPool::Kind::sum}, {part}, part);
  if ((*this)[node].channels < channels)
    part =
        scaled(add(ChannelPool{.group = channels}, {part}, part, 1), static_cast<float>(channels));
  gradients_[node] = has_gradient(node) ? binary(Binary::Kind::add, gradients_[node], part) : part;
}

void BackwardBuilder::accumulate_vjp(Vjp op, std::vector<int> inputs) {
  accumulate_if_required(input(0), [&] { return add(std::move(op), std::move(inputs), input(0)); });
}

int BackwardBuilder::add(Op op, std::vector<int> inputs, int over, int channels) {
  const int node = add_backward(graph_, std::move(op), std::move(inputs), over, channels);
  graph_.nodes[node].name = (*this)[current_].name + " gradient";
  return node;
}

int BackwardBuilder::add(Op op, std::vector<int> inputs, int over) {
  return add(std::move(op), std::move(inputs), over, (*this)[over].channels);
}

int BackwardBuilder::add_over_input(Op op, std::vector<int> inputs, int over) {
  const bool global = (*this)[inputs.front()].global && (*this)[over].global;
  const int added = add(std::move(op), std::move(inputs), over);
  graph_.nodes[added].global = global;
  return added;
}

int BackwardBuilder::binary(Binary::Kind kind, int left, int right) {
  return add(Binary{kind}, {left, right}, (*this)[left].global ? right : left,
             std::max((*this)[left].channels, (*this)[right].channels));
}

int BackwardBuilder::scaled(int node, float factor) {
  return add(ChannelAffine::times((*this)[node].channels, factor), {node}, node);
}

int BackwardBuilder::sum_of_products(std::vector<int> inputs, bool across_batch) {
  const int first = inputs.front();
  return add(GlobalPool{.kind = GlobalPool::Kind::sum_of_products, .across_batch = across_batch},
             std::move(inputs), first, 2 * (*this)[first].channels);
}

int BackwardBuilder::through_relu(const ReluClip& relu_clip, int dy) {
  if (relu_clip == ReluClip{} || is_past_relu_[current_]) return dy;
  return add(Vjp{relu_clip}, {dy, current_}, current_);
}

int BackwardBuilder::through_relu_of_input(int dy) {
  const int x = input(0);
  const ReluClip* relu_clip = relu_clip_of((*this)[x]);
  if (relu_clip == nullptr || uses_[x] != 1) return dy;
  is_past_relu_[x] = true;
  return add(Vjp{*relu_clip}, {dy, current_}, current_);
}

int BackwardBuilder::mask_weights(int node) {
  const auto [entry, is_new] = mask_weights_.try_emplace(node);
  return is_new ? entry->second = add_input_over(graph_, node, 1) : entry->second;
}

int BackwardBuilder::argmax_node_of(int node) const {
  const auto found = std::ranges::find_if(graph_.nodes, [&](const Graph::Node& other) {
    return other.as<GlobalArgMax>() != nullptr && other.inputs.front() == node;
  });
  return static_cast<int>(found - graph_.nodes.begin());
}

bool BackwardBuilder::is_only_centred() const {
  return uses_[current_] == 2 && std::ranges::any_of(graph_.nodes, [&](const Graph::Node& reader) {
           return reader.as<Normalize>() != nullptr && reader.inputs.size() == 2 &&
                  reader.inputs[0] == current_ &&
                  (*this)[reader.inputs[1]].as<GlobalPool>()->group == 1;
         });
}

void BackwardBuilder::add_layer_sums(int sums) {
  add_layer({.param_provenance = node_.param_provenance, .sums = result(sums)});
}

}  // namespace tilewise
