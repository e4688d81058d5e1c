#include "runtime/planner_cache.hpp"

#include "base/text.hpp"
#include "graph/describe.hpp"
#include "platform/process_lock.hpp"

namespace tilewise {
namespace {

// A planner that owns its graph.
struct PlannedGraph {
  std::string key;
  Graph graph;
};
struct CachedPlanner : PlannedGraph, Planner {
  CachedPlanner(PlannedGraph planned, PlanRequest request, Device& device)
      : PlannedGraph(std::move(planned)), Planner(PlannedGraph::graph, std::move(request), device) {
    // The planner has their sizes, and must not keep computed weights alive.
    for (Graph::Node& node : PlannedGraph::graph.nodes) {
      if (node.as<Convolution>() != nullptr) std::get<Convolution>(*node.op).weights = {};
    }
  }
};

// Within one model, this is all that a schedule's validity depends on. Timings only make it faster,
// and count if this process has changed them.
std::string key_of(const Graph& graph, const PlanRequest& request, const Device& device) {
  const OutputRequest& wanted = request.wanted;
  std::string key =
      text("{} {} {} {} {} {} {} {} {} {} {} {} {} {}", device.name(), TimingCache::updates(),
           request.threads, name_of(request.precision), static_cast<int>(request.policy),
           request.workspace_limit, request.max_strip_width, request.band_rows,
           request.band_pixel_bytes, request.scratch_bytes, join(request.alignment), wanted.batch,
           join(wanted.known), join(graph.outputs));
  key += name_of(wanted.dtype);
  for (const Box& box : wanted.regions)
    key += text(" {} {}", join(box.origin()), join(box.extent()));
  for (int i = 0; i < std::ssize(graph.nodes); ++i) {
    const Graph::Node& node = graph.nodes[i];
    key += text("\n{} {} {} {}", node.name, describe_operation(graph, i), join(node.inputs),
                join(node.extent));
  }
  return key;
}

}  // namespace

std::shared_ptr<Planner> PlannerCache::take(const Graph& graph, PlanRequest request,
                                            Device& device) {
  std::string key = key_of(graph, request, device);
  for (const ProcessLock lock; std::shared_ptr<Planner>& planner : planners_) {
    if (!planner || static_cast<const CachedPlanner&>(*planner).key != key) continue;
    planner->rebind(request);
    return std::exchange(planner, nullptr);
  }
  return std::make_shared<CachedPlanner>(PlannedGraph{std::move(key), graph}, std::move(request),
                                         device);
}

// What it replaces is freed after the lock is.
void PlannerCache::put(std::shared_ptr<Planner> planner) noexcept {
  const ProcessLock lock;
  for (size_t i = 0; i < planners_.size() && planner; ++i) std::swap(planners_[i], planner);
}

}  // namespace tilewise
