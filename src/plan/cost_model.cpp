#include "plan/cost_model.hpp"

#include <charconv>
#include <cmath>

#include "base/error.hpp"
#include "graph/describe.hpp"

namespace tilewise {
namespace {

// Returns the most convolutions on any path from an input up to this node.
int convolution_depth(const Graph& graph, int node) {
  std::vector<int> depths(node + 1);
  for (int i = 0; i <= node; ++i) {
    for (const int input : graph.nodes[i].inputs) depths[i] = std::max(depths[i], depths[input]);
    depths[i] += graph.nodes[i].as<Convolution>() != nullptr ? 1 : 0;
  }
  return depths.back();
}

// Trained networks amplify the rounding of their first layers far more than that of the others.
bool stays_exact(const Graph& graph, int node, const Layer& layer) {
  constexpr int kExactDepth = 4;
  return layer.precision == Precision::fast &&
         std::ranges::all_of(layer.dtypes, [](DType dtype) { return dtype == DType::f32; }) &&
         convolution_depth(graph, node) <= kExactDepth;
}

}  // namespace

CostModel::CostModel(const AlgorithmInfo& info, int batch, int workers, double factor,
                     const TimingCache::Table& measured)
    : info_(info), batch_(batch), workers_(workers), factor_(factor) {
  const std::string prefix = std::string(info.algorithm) + ' ';
  for (auto entry = measured.lower_bound(prefix);
       entry != measured.end() && entry->first.starts_with(prefix); ++entry) {
    const auto& [name, seconds] = *entry;
    Extent box{};
    const char* end = name.data() + name.size();
    const char* at = name.data() + info.algorithm.size();
    for (Index& side : box) at = at < end ? std::from_chars(at + 1, end, side).ptr : at;
    if (std::ranges::min(box) > 0)
      samples_.push_back({info.tiles(box), box, seconds / info.seconds(box, batch)});
  }
  std::ranges::stable_sort(samples_, {}, &Sample::tiles);
}

double CostModel::ratio(const Extent& box) const {
  if (samples_.empty()) return factor_;
  const Index tiles = info_.tiles(box);
  const auto above = std::ranges::lower_bound(samples_, tiles, {}, &Sample::tiles);
  if (above == samples_.end()) return samples_.back().ratio;
  const auto same = std::ranges::find(above, samples_.end(), box, &Sample::box);
  if (same != samples_.end()) return same->ratio;
  if (above == samples_.begin()) return above->ratio;
  const Sample& below = above[-1];
  return std::lerp(
      below.ratio, above->ratio,
      static_cast<double>(tiles - below.tiles) / static_cast<double>(above->tiles - below.tiles));
}

MicroBatch CostModel::call(const Extent& box, int axis) const {
  const Tiling tiling = divide_call(info_, box, batch_, workers_);
  const Index tiles = tiling.tiles(box, batch_);
  const double pixels = info_.seconds(box, batch_) - info_.seconds_per_call - info_.weight_seconds;
  const double seconds =
      pixels * (1 + info_.repeated_share * (tiling.parts - 1)) +
      static_cast<double>(tiles) * (tiling.parts * info_.seconds_per_call + info_.weight_seconds);
  return {info_.algorithm, box[axis],
          parallel_seconds(seconds * ratio(tiling.tile), tiles * tiling.parts, workers_),
          for_all_workers(info_.workspace_bytes(tiling.tile, tiling.samples)), tiling};
}

double CostModel::min_seconds_per_pixel() const {
  const double least =
      samples_.empty() ? factor_ : std::ranges::min(samples_, {}, &Sample::ratio).ratio;
  return least * batch_ * info_.seconds_per_tile /
         static_cast<double>(volume(info_.tile) * workers_);
}

CostModels cost_models_of(const Graph& graph, const PlanRequest& request, Device& device) {
  std::map<std::string, TimingCache::Table, std::less<>> tables;
  const auto table = [&](const std::string& key) -> const TimingCache::Table& {
    const auto [entry, fresh] = tables.try_emplace(key);
    if (fresh && request.timings) entry->second = request.timings->read(key);
    return entry->second;
  };
  CostModels cost_models(graph.nodes.size());
  for (int node = graph.input_count; node < std::ssize(graph.nodes); ++node) {
    const TimingCache::Table& measured = table(timing_key(graph, node, request));
    for (const AlgorithmInfo& info : device.algorithms(layer_of(graph, node, request))) {
      const bool admitted = (!graph.nodes[node].global || graph.reduces(node)) &&
                            (!request.allows || request.allows(info));
      if (!admitted && !cost_models[node].empty()) continue;
      const auto factor =
          request.factors.find(info.calibrated_as.empty() ? info.algorithm : info.calibrated_as);
      cost_models[node].emplace_back(info, request.wanted.batch, request.workers(),
                                     factor != request.factors.end() ? factor->second : 1,
                                     measured);
    }
  }
  return cost_models;
}

Layer layer_of(const Graph& graph, int node, const PlanRequest& request) {
  const Graph::Node& own = graph.nodes[node];
  Layer layer = {*own.op, own.extent, own.channels, request.wanted.batch, 0, request.precision};
  if (is_reduction(*own.op)) layer.extent = graph.nodes[own.inputs.front()].extent;
  layer.inputs = static_cast<int>(own.inputs.size());
  layer.input_extent = graph.nodes[own.inputs.front()].extent;
  for (const int input : own.inputs) {
    layer.values_read += static_cast<double>(volume(graph.nodes[input].extent)) /
                         static_cast<double>(volume(layer.extent)) * graph.nodes[input].channels;
    layer.dtypes.push_back(graph.nodes[input].dtype);
  }
  layer.dtypes.push_back(own.dtype);
  if (stays_exact(graph, node, layer)) layer.precision = Precision::fp32;
  return layer;
}

std::string timing_key(const Graph& graph, int node, const PlanRequest& request) {
  std::string key =
      text("{}; {}; batch {}", graph.nodes[node].is_backward() ? "backward" : "forward",
           describe_operation(graph, node), request.wanted.batch);
  if (request.precision == Precision::fp32) return key;
  key += text("; {}", name_of(request.precision));
  for (const DType dtype : layer_of(graph, node, request).dtypes)
    key += text(" {}", name_of(dtype));
  return key;
}

std::string timing_name(Algorithm algorithm, const Extent& box) {
  return text("{} {}", algorithm, join(box, " "));
}

}  // namespace tilewise
