#include "api/plan/estimate.hpp"

#include <nlohmann/json.hpp>

namespace tilewise {
namespace {

using Json = nlohmann::ordered_json;

constexpr int kVersion = 1;

// Lists the sizes with x first, as options do.
Json sizes_json(const Extent& extent, int rank) {
  return std::vector(extent.rbegin(), extent.rbegin() + rank);
}

Json json_of(const NetworkReport::Layer& layer) {
  Json calls = Json::array();
  for (const auto& [algorithm, rows] : layer.calls)
    calls.push_back({{"algorithm", algorithm}, {"rows", rows}});
  return {{"name", layer.name},
          {"operation", layer.operation},
          {"group", layer.group > 0 ? Json(layer.group) : Json()},
          {"step", layer.step},
          {"calls", calls},
          {"ring_bytes", layer.ring_bytes},
          {"prepared_bytes", layer.prepared_bytes},
          {"workspace_bytes", layer.workspace_bytes},
          {"seconds", layer.seconds}};
}

Json json_of(const NetworkReport::Pass& pass, int rank) {
  const ThreadSplit& split = pass.thread_split;
  Json object = {
      {"strips", pass.strips},
      {"strip_size", sizes_json(pass.strip, rank)},
      {"threads",
       {{"producers", split.producers}, {"layers", split.layers}, {"consumers", split.consumers}}},
      {"queues", {{"loads", split.loads_ahead}, {"bands", split.bands_behind}}},
      {"seconds", pass.seconds}};
  for (const NetworkReport::Layer& layer : pass.layers) object["layers"].push_back(json_of(layer));
  return object;
}

Json json_of(const NetworkReport& network) {
  Json object = {{"receptive_field", sizes_json(network.receptive_field, network.rank)},
                 {"windows", network.windows},
                 {"streams", network.streams},
                 {"recomputed_share", network.recomputed_share},
                 {"kept_bytes", network.checkpoint_bytes},
                 {"timings", network.timings},
                 {"passes", Json::array()}};
  for (const NetworkReport::Pass& pass : network.passes)
    object["passes"].push_back(json_of(pass, network.rank));
  return object;
}

}  // namespace

std::string json_of(const Estimate& estimate) {
  Json object = {{"version", kVersion},
                 {"predicted_seconds", estimate.seconds},
                 {"predicted_peak_bytes", estimate.peak_bytes},
                 {"memory_bytes", estimate.memory},
                 {"smallest_memory_bytes", estimate.min_memory},
                 {"threads", estimate.threads},
                 {"scratch_bytes", estimate.plan.scratch_bytes},
                 {"output_bytes", estimate.output_bytes},
                 {"matmul_share", estimate.gemm_share()},
                 {"stage_seconds", Json::object()},
                 {"networks", Json::array()},
                 {"warnings", estimate.warnings}};
  for (size_t i = 0; i < kStageNames.size(); ++i)
    object["stage_seconds"][kStageNames[i]] = estimate.stage_seconds[i];
  for (const NetworkReport& network : networks_of(estimate.plan))
    object["networks"].push_back(json_of(network));
  return object.dump(-1, ' ', false, Json::error_handler_t::replace);
}

std::string Plot::seconds_text(double seconds) {
  return fixed(seconds, seconds < 1 ? 3 : static_cast<int>(seconds < 10)) + " s";
}

void Plot::draw(ChartFile& file) const {
  Chart chart = {title,        resource, amount_text,
                 seconds_text, {{}},     {{marked.amount, marked.seconds}}};
  for (const Point& point : points) {
    if (point.is_extrapolated && chart.lines.size() == 1) {
      const std::vector<Chart::Point> known = chart.lines.front().points;
      chart.lines.push_back(
          {"Dashed: extrapolated", {known.end() - (known.empty() ? 0 : 1), known.end()}, 0, true});
    }
    chart.lines.back().points.push_back({point.amount, point.seconds});
  }
  file.draw({&chart, 1});
}

}  // namespace tilewise
