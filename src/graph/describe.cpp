#include "graph/describe.hpp"

#include "base/error.hpp"
#include "graph/bounds.hpp"

namespace tilewise {
namespace {

// In the order of Op.
constexpr std::string_view kNames[] = {
    "conv",         "resample",    "shuffle",         "global-pool", "plane-pool",
    "channel-pool", "standardize", "concat",          "arithmetic",  "affine",
    "rectifier",    "activation",  "softmax",         "argmax",      "dropout",
    "peak",         "pullback",    "filter-gradient", "loss",        "loss-gradient"};
static_assert(std::size(kNames) == std::variant_size_v<Op>);

// Such as "3x3 stride 2x2", with x first. A z of 1 is left out.
std::string describe_windows(const std::array<SlidingWindow, 3>& windows) {
  const auto list = [&](Index SlidingWindow::* member) {
    std::vector<Index> sides = {windows[kX].*member, windows[kY].*member};
    if (windows[kZ].*member != 1) sides.push_back(windows[kZ].*member);
    return join(sides, "x");
  };
  const auto unless_one = [&](std::string_view sign, Index SlidingWindow::* member) {
    return list(member) == "1x1" ? "" : text("{}{}", sign, list(member));
  };
  return list(&SlidingWindow::kernel) + unless_one(" stride ", &SlidingWindow::stride) +
         unless_one(" dilation ", &SlidingWindow::dilation);
}

std::string describe(const Convolution& op) {
  std::string words =
      text("{} {}", op.transposed ? "transposed" : "conv", describe_windows(op.window));
  if (op.groups > 1) words += text(" groups {}", op.groups);
  if (op.residual) words += " residual";
  if (op.activation) words += " activated";
  return words;
}

std::string describe(const Resample& op) {
  constexpr std::string_view kFilters[] = {"nearest", "linear", "cubic", "area"};
  std::array<SlidingWindow, 3> windows;
  for (const int a : kAxes) {
    if (const auto* resize = std::get_if<ResizeMap>(&op.axes[a].rule); resize != nullptr && a == kX)
      return text("resize {}", kFilters[static_cast<int>(resize->filter)]);
    if (const auto* pool = std::get_if<PoolMap>(&op.axes[a].rule)) windows[a] = pool->window;
  }
  if (std::holds_alternative<PadMap>(op.axes[kX].rule)) return "pad";
  if (op.indices) return text("max-places {}", describe_windows(windows));
  return text("{} {}", op.maximum ? "max-pool" : "mean-pool", describe_windows(windows));
}

std::string describe(const ConvBackwardWeights& op) {
  return text("filter-gradient {}{}", describe_windows(op.window),
              op.groups > 1 ? text(" groups {}", op.groups) : "");
}

std::string describe(const Vjp& op) {
  if (const auto* resample = std::get_if<Resample>(&op.layer))
    return describe(*resample) + " gradient";
  const auto index = [](const auto& layer) { return Op(layer).index(); };
  return text("{} gradient", kNames[std::visit(index, op.layer)]);
}

}  // namespace

std::string describe_operation(const Graph& graph, int node) {
  const Graph::Node& own = graph.nodes[node];
  if (!own.op) return text("input {}", own.channels);
  std::string words(kNames[own.op->index()]);
  std::vector<int> channels;
  channels.reserve(own.inputs.size());
  for (const int input : own.inputs) channels.push_back(graph.nodes[input].channels);
  if (const auto* op = own.as<Resample>()) words = describe(*op);
  if (const auto* op = own.as<ConvBackwardWeights>()) words = describe(*op);
  if (const auto* op = own.as<Vjp>()) words = describe(*op);
  if (const auto* op = own.as<Activation>()) words += text(" {}", static_cast<int>(op->kind));
  if (const auto* op = own.as<Convolution>()) {
    words = describe(*op);
    channels = op->input_channels;
  }
  return text("{}, {} to {}", words, join(channels, "+"), own.channels);
}

Extent receptive_field(const Graph& graph, int node) {
  const auto is_statistic = [&](int i) {
    return graph.nodes[i].global || graph.nodes[i].per_plane;
  };
  while (is_statistic(node)) node = graph.nodes[node].inputs.front();
  Extent field{1, 1, 1};
  for (const int a : kAxes) {
    std::vector<Interval> spans(node + 1);
    const Index middle = graph.nodes[node].extent[a] / 2;
    spans[node] = {middle, middle + 1};
    infer_bounds(graph, a, spans);
    for (int i = 0; i < graph.input_count && i <= node; ++i)
      field[a] = std::max(field[a], spans[i].size());
  }
  return field;
}

}  // namespace tilewise
