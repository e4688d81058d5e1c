#include "graph/autodiff/gradient.hpp"

#include <utility>

#include "base/error.hpp"
#include "graph/autodiff/backward_convolution.hpp"
#include "graph/autodiff/backward_nodes.hpp"

namespace tilewise {
namespace {

using Node = Graph::Node;
using Statistic = GlobalPool::Kind;

constexpr int kNone = -1;

ChannelAffine times(int channels, float factor) {
  return {std::vector(channels, factor), std::vector(channels, 0.0F)};
}

// Visits the nodes from the last to the first. By then all of a node's readers have added their
// parts to its gradient.
class Differentiator {
 public:
  Differentiator(Graph graph, const GradientOptions& options)
      : graph_(std::move(graph)),
        options_(options),
        uses_(count_uses(graph_)),
        gradients_(graph_.nodes.size(), kNone),
        rectified_(graph_.nodes.size()) {
    for (const Node& node : graph_.nodes) {
      const auto* activation = node.as<Activation>();
      const bool is_flat = node.detached || node.as<ArgMax>() != nullptr ||
                           (activation != nullptr && activation->kind == Activation::Kind::step);
      const bool has_source = (wanted_.empty() && options.wrt_input) ||
                              !node.param_provenance.parameters().empty() ||
                              std::ranges::any_of(node.inputs, [&](int i) { return wanted_[i]; });
      wanted_.push_back(has_source && !is_flat);
    }
  }

  Gradient run(int seed) && {
    if (options_.masked) graph_.forward = std::make_shared<const Graph>(graph_);
    const int output = graph_.outputs.front();
    current_ = output;
    gradients_[output] = masked(seed, output);
    for (; current_ >= graph_.input_count; --current_) {
      if (gradients_[current_] == kNone || !wanted_[current_]) continue;
      node_ = graph_.nodes[current_];
      std::visit([&](const auto& op) { pull(op, gradients_[current_]); }, *node_.op);
    }
    graph_.outputs.clear();
    if (options_.wrt_input)
      graph_.outputs = {gradients_[0] != kNone ? gradients_[0] : zeros_over(0)};
    Gradient result = {.node_map = prune(graph_)};
    for (LayerGradient& layer : layers_) {
      for (int& filter : layer.weight_nodes) filter = result.node_map[filter];
      if (layer.sums != kNone) layer.sums = result.node_map[layer.sums];
    }
    result.layers = std::move(layers_);
    result.graph = std::move(graph_);
    return result;
  }

 private:
  const Node& operator[](int node) const { return graph_.nodes[node]; }
  int input(size_t i) const { return node_.inputs[i]; }

  int add(Op op, std::vector<int> inputs, int over, int channels) {
    const int node = add_backward(graph_, std::move(op), std::move(inputs), over, channels);
    graph_.nodes[node].name = (*this)[current_].name + " gradient";
    return node;
  }
  int add(Op op, std::vector<int> inputs, int like) {
    return add(std::move(op), std::move(inputs), like, (*this)[like].channels);
  }
  int combine(Binary::Kind kind, int left, int right) {
    return add(Binary{kind}, {left, right}, (*this)[left].global ? right : left,
               std::max((*this)[left].channels, (*this)[right].channels));
  }
  int scaled(int node, float factor) {
    return add(times((*this)[node].channels, factor), {node}, node);
  }
  int zeros_over(int node) {
    return add(Activation{Activation::Kind::step, kInfinity}, {node}, node);
  }
  int products(std::vector<int> inputs, bool across_batch = false) {
    const int first = inputs.front();
    return add(GlobalPool{.kind = Statistic::products, .across_batch = across_batch},
               std::move(inputs), first, 2 * (*this)[first].channels);
  }
  int result(int node) { return graph_.results.emplace_back(node); }

  bool is_masked(int node) const { return options_.masked && !(*this)[node].global; }
  int share_over(int node) {
    const auto [entry, fresh] = shares_.try_emplace(node);
    return fresh ? entry->second = add_input_over(graph_, node, 1) : entry->second;
  }
  int masked(int gradient, int node) {
    return is_masked(node) ? combine(Binary::Kind::where, share_over(node), gradient) : gradient;
  }

  // Adds to a node's gradient, summing over what the node was broadcast across.
  void give(int node, int part) {
    const int channels = (*this)[part].channels;
    if ((*this)[node].global && !(*this)[part].global)
      part = add(GlobalPool{Statistic::sum}, {part}, part);
    if ((*this)[node].channels < channels)
      part = scaled(add(ChannelPool{}, {part}, part, 1), static_cast<float>(channels));
    int& gradient = gradients_[node];
    gradient = gradient == kNone ? part : combine(Binary::Kind::add, gradient, part);
  }
  // The same, for a part that is made only if it is wanted.
  template <class Make>
  void give_if_wanted(int node, Make make) {
    if (wanted_[node]) give(node, make());
  }
  void give_vjp(Vjp op, std::vector<int> inputs) {
    give_if_wanted(input(0), [&] { return add(std::move(op), std::move(inputs), input(0)); });
  }
  // A node that lies over the current one's input, but is not global unless `source` is.
  int add_spread(Op op, std::vector<int> inputs, int node) {
    const bool global = (*this)[inputs.front()].global && (*this)[node].global;
    const int added = add(std::move(op), std::move(inputs), node);
    graph_.nodes[added].global = global;
    return added;
  }

  int unrectified(const ReluClip& relu_clip, int dy) {
    if (relu_clip == ReluClip{} || rectified_[current_]) return dy;
    return add(Vjp{relu_clip}, {dy, current_}, current_);
  }

  // If so, the gradient by its shift is 0, which a sum would only come near.
  bool is_only_centred(int node) const {
    return uses_[node] == 2 && std::ranges::any_of(graph_.nodes, [&](const Node& reader) {
             return reader.as<Normalize>() != nullptr && reader.inputs.size() == 2 &&
                    reader.inputs[0] == node &&
                    (*this)[reader.inputs[1]].as<GlobalPool>()->group == 1;
           });
  }

  void pull(const Convolution& op, int dy) {
    ensure(!op.activation, "a graph is fused for its gradient");
    dy = unrectified(op.relu_clip, dy);
    if (op.residual) give_if_wanted(node_.inputs.back(), [&] { return dy; });
    int first = 0;
    for (size_t i = 0; i < op.input_channels.size(); first += op.input_channels[i++]) {
      if (!wanted_[input(i)]) continue;
      Convolution back = backward_data_of(node_, options_.samples, first, op.input_channels[i]);
      std::vector<int> inputs = {dy};
      back.residual = gradients_[input(i)] != kNone && !(*this)[input(i)].global;
      if (back.residual) inputs.push_back(std::exchange(gradients_[input(i)], kNone));
      give(input(i), add_spread(std::move(back), std::move(inputs), input(i)));
    }
    const ParamProvenance& provenance = node_.param_provenance;
    if (provenance.parameters().empty()) return;
    LayerGradient layer = {provenance, op};
    if (!provenance.stages.empty() && !(op.relu_clip == ReluClip{} && is_only_centred(current_)))
      layer.sums = result(add(GlobalPool{Statistic::sum}, {dy}, dy));
    const bool by_filters =
        provenance.weights ||
        std::ranges::any_of(provenance.stages, [](const ParamProvenance::Stage& stage) {
          return stage.scale_origin.has_value();
        });
    for (size_t i = 0; i < op.input_channels.size() && by_filters; ++i) {
      const auto [slider, under] =
          op.transposed ? std::pair{input(i), dy} : std::pair{dy, input(i)};
      const ConvBackwardWeights filters = {op.window, op.groups, (*this)[slider].channels,
                                           (*this)[under].channels};
      layer.weight_nodes.push_back(
          result(add(filters, {slider, under}, slider, static_cast<int>(filters.weights()))));
    }
    layers_.push_back(std::move(layer));
  }

  void pull(const Resample& op, int dy) {
    const int x = input(0);
    const auto resizes = [](const AxisMap& map) {
      return std::holds_alternative<ResizeMap>(map.rule);
    };
    if ((*this)[x].global && resizes(op.axes[kX])) return give(x, dy);
    std::vector<int> inputs = {dy};
    if (op.maximum) {
      Resample places = op;
      places.indices = true;
      inputs.push_back(add(places, {x}, current_));
      // A maximum is one of its taps, so it tells a ReLU's derivative as well as they do. They
      // then need not be kept.
      if (const ReluClip* relu_clip = relu_clip_of((*this)[x]);
          relu_clip != nullptr && uses_[x] == 1) {
        inputs.front() = add(Vjp{*relu_clip}, {dy, current_}, current_);
        rectified_[x] = true;
      }
    }
    give(x, add_spread(Vjp{op}, std::move(inputs), x));
  }

  static const ReluClip* relu_clip_of(const Node& node) {
    const ReluClip* own = node.as<ReluClip>();
    if (const auto* op = node.as<Convolution>()) own = &op->relu_clip;
    if (const auto* op = node.as<Normalize>()) own = &op->relu_clip;
    return own != nullptr && *own != ReluClip{} ? own : nullptr;
  }

  void pull(const GlobalPool& op, int dy) {
    const int x = input(0);
    if ((*this)[x].global) return give(x, dy);
    if (op.kind == Statistic::maximum) {
      const auto peak = std::ranges::find_if(graph_.nodes, [&](const Node& node) {
        return node.as<GlobalArgMax>() != nullptr && node.inputs.front() == x;
      });
      return give_vjp({*peak->as<GlobalArgMax>()},
                      {dy, static_cast<int>(peak - graph_.nodes.begin())});
    }
    const bool is_mean = op.kind == Statistic::mean;
    if (is_masked(x))
      return give(
          x, combine(is_mean ? Binary::Kind::multiply : Binary::Kind::where, share_over(x), dy));
    if (is_mean) dy = scaled(dy, 1 / static_cast<float>(volume((*this)[x].extent)));
    Resample spread;
    for (AxisMap& map : spread.axes) map.rule = ResizeMap{.slope = 0};
    give(x, add(spread, {dy}, x));
  }

  void pull(const Normalize& op, int dy) {
    const int x = input(0);
    dy = unrectified(op.relu_clip, dy);
    const bool is_traced = !node_.param_provenance.stages.empty();
    if (node_.inputs.size() == 1) {
      give_vjp({op}, {dy, x});
      if (!is_traced) return;
      const ChannelAffine plain = times(node_.channels, 1);
      const int standard = add(Normalize{op.group, op.epsilon, plain.scale, plain.shift}, {x}, x);
      layers_.push_back(
          {.param_provenance = node_.param_provenance, .sums = result(products({dy, standard}))});
      return;
    }
    const bool across_batch = (*this)[input(1)].as<GlobalPool>()->across_batch;
    const int sums = products({dy, x, input(1)}, across_batch);
    if (is_traced)
      layers_.push_back({.param_provenance = node_.param_provenance, .sums = result(sums)});
    std::vector<int> inputs = {dy, x, input(1), sums};
    if (is_masked(x) && wanted_[x]) inputs.push_back(share_over(x));
    const Index count = volume(node_.extent) * (across_batch ? options_.batch : 1);
    give_vjp({op, 1 / static_cast<float>(count)}, std::move(inputs));
  }

  void pull(const ChannelAffine& op, int dy) {
    int x = input(0);
    if (op.negative_scale.empty()) {
      give_if_wanted(
          x, [&] { return add(ChannelAffine{op.scale, times(node_.channels, 0).shift}, {dy}, x); });
    } else {
      give_vjp({op}, {dy, x});
      x = add(ReluClip{.high = 0}, {x}, x);
    }
    if (!node_.param_provenance.parameters().empty())
      layers_.push_back(
          {.param_provenance = node_.param_provenance, .sums = result(products({dy, x}))});
  }

  void pull(const Binary& op, int dy) {
    using enum Binary::Kind;
    const int a = input(0);
    const int b = input(1);
    int by_a = dy;
    int by_b = dy;
    switch (op.kind) {
      case add: break;
      case subtract: by_b = scaled(dy, -1); break;
      case multiply:
        by_a = combine(multiply, dy, b);
        by_b = combine(multiply, dy, a);
        break;
      case divide:
        by_a = combine(divide, dy, b);
        by_b = scaled(combine(multiply, by_a, current_), -1);
        break;
      case maximum:
      case minimum: {
        const int offset = op.kind == maximum ? combine(subtract, b, a) : combine(subtract, a, b);
        by_b =
            combine(where, this->add(Activation{Activation::Kind::step, 0}, {offset}, offset), dy);
        by_a = combine(subtract, dy, by_b);
        break;
      }
      case where: by_b = combine(where, a, dy);
    }
    if (op.kind != where) give_if_wanted(a, [&] { return by_a; });
    give_if_wanted(b, [&] { return by_b; });
  }

  void pull(const Concat& /*op*/, int dy) {
    int first = 0;
    for (const int part : node_.inputs) {
      std::vector<int> channels((*this)[part].channels);
      std::iota(channels.begin(), channels.end(),
                std::exchange(first, first + (*this)[part].channels));
      give_if_wanted(part, [&] {
        return add(DepthToSpace{.channels = channels}, {dy}, dy, (*this)[part].channels);
      });
    }
  }

  void pull(const DepthToSpace& op, int dy) { give(input(0), add_spread(Vjp{op}, {dy}, input(0))); }
  void pull(const ReluClip& op, int dy) { give(input(0), unrectified(op, dy)); }
  void pull(const Activation& op, int dy) { give_vjp({op}, {dy, input(0)}); }
  void pull(const ChannelPool& op, int dy) { give_vjp({op}, {dy, input(0)}); }
  void pull(const Softmax& op, int dy) { give_vjp({op}, {dy, current_}); }
  void pull(const Dropout& op, int dy) { give(input(0), add(op, {dy}, dy)); }
  static void pull(const auto& /*op*/, int /*dy*/) { ensure(false, "every layer has a gradient"); }

  Graph graph_;
  GradientOptions options_;
  // These are by node of the given graph.
  std::vector<int> uses_;
  std::vector<int> gradients_;
  std::vector<bool> wanted_;     // Its gradient leads to a parameter, or to the input.
  std::vector<bool> rectified_;  // Its gradient has passed its ReLU already.
  std::map<int, int> shares_;

  std::vector<LayerGradient> layers_;
  int current_ = 0;
  Node node_;  // A copy of the current one, as adding nodes moves them.
};

}  // namespace

Gradient differentiate(Graph graph, int seed, const GradientOptions& options) {
  return Differentiator(std::move(graph), options).run(seed);
}

Graph saliency_of(Graph graph, int channel, const Extent& extent) {
  end_pass_at_one_pixel(graph);
  const int output = graph.outputs.front();
  const Node scores = graph.nodes[output];
  ChannelAffine pick = times(scores.channels, 1);
  pick.shift[channel] = 1;
  const auto then = [&](Op op, int input) {
    return add_backward(graph, std::move(op), {input}, output, scores.channels);
  };
  int seed = then(pick, then(Activation{Activation::Kind::step, kInfinity}, output));
  if (extent != scores.extent) {
    Resample within;
    for (const int a : kAxes) within.axes[a] = {PadMap{}, extent[a]};
    seed = then(within, seed);
  }
  add_argmax_nodes(graph);
  graph.results.clear();
  return differentiate(std::move(graph), seed, {.wrt_input = true}).graph;
}

}  // namespace tilewise
