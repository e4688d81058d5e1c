#include "plan/explain.hpp"

#include <cmath>

#include "graph/describe.hpp"
#include "plan/groups.hpp"

namespace tilewise {
namespace {

// In the order of Task::Kind.
constexpr std::string_view kKinds[] = {"load", "fetch", "", "", "keep", "emit"};

NetworkReport::Layer explain(const Planner& planner, const Task& task) {
  const Graph& graph = planner.graph();
  NetworkReport::Layer layer = {
      .name = graph.nodes[task.node].name,
      .operation = describe_operation(graph, task.node),
      .step = task.step_rows,
      .ring_bytes = ring_bytes(graph, task, planner.request().wanted.batch),
      .seconds = task.seconds};
  if (!task.runs_kernel()) layer.operation = kKinds[static_cast<int>(task.kind)];
  if (task.kind == Task::Kind::keep || task.kind == Task::Kind::fetch)
    layer.operation += task.in_place ? " in memory" : " on disk";
  for (const MicroBatch& call : task.calls) {
    layer.calls.push_back({std::string(call.algorithm), call.rows});
    layer.workspace_bytes = std::max(layer.workspace_bytes, call.workspace_bytes);
  }
  for (const CostModel& cost_model : planner.costs()[task.node]) {
    if (std::ranges::count(task.calls, cost_model.info().algorithm, &MicroBatch::algorithm) > 0)
      layer.prepared_bytes += cost_model.info().prepared_bytes;
  }
  return layer;
}

Extent strip_of(const Graph& graph, const Pass& pass) {
  const Task& leader = pass.tasks[pass.leader];
  Extent strip{};
  for (const int a : kAxes) {
    const double side =
        static_cast<double>(leader.max_extent[a]) * graph.nodes[leader.rows_of(graph)].stride[a];
    strip[a] = std::clamp<Index>(std::llround(side), 1, graph.nodes.front().extent[a]);
  }
  return strip;
}

// A node is needed once, at the size of its largest part in any pass.
double recomputed_share(const Graph& graph, const Schedule& schedule) {
  std::vector<double> needed(graph.nodes.size());
  double all = 0;
  for (const Pass& pass : schedule.passes) {
    for (const Task& task : layers_of(pass)) {
      if (!task.runs_kernel() || task.pixels == 0) continue;
      all += task.seconds;
      needed[task.node] =
          std::max(needed[task.node],
                   task.seconds * static_cast<double>(task.domain.volume()) / task.pixels);
    }
  }
  return all > 0 ? std::max(1 - std::reduce(needed.begin(), needed.end()) / all, 0.0) : 0;
}

std::string source_of_timings(const Planner& planner, const Schedule& schedule) {
  bool measured = true;
  for (const Pass& pass : schedule.passes) {
    for (const Task& task : layers_of(pass)) {
      if (task.runs_kernel() &&
          std::ranges::none_of(planner.costs()[task.node], &CostModel::is_measured))
        measured = false;
    }
  }
  if (planner.request().factors.empty()) return "built-in";
  return measured ? "measured" : "calibrated";
}

}  // namespace

NetworkReport& explain(const Planner& planner, const Schedule& schedule, double times,
                       PlanReport& plan) {
  const Graph& graph = planner.graph();
  const PlanRequest& request = planner.request();
  NetworkReport network = {.rank = graph.rank,
                           .receptive_field = receptive_field(graph, graph.outputs.front()),
                           .recomputed_share = recomputed_share(graph, schedule),
                           .checkpoint_bytes = schedule.checkpoint_bytes,
                           .timings = source_of_timings(planner, schedule)};
  plan.modelled_seconds += schedule.setup_seconds / request.setup_share;
  Index most_spilled = 0;
  for (const Pass& pass : schedule.passes) {
    Index spilled = 0;
    for (const CheckpointedTensor& checkpoint : schedule.checkpoints) {
      const Index number = std::ssize(network.passes);
      if (!checkpoint.offset && checkpoint.first_pass <= number && number <= checkpoint.last_pass)
        spilled += checkpoint.bytes;
    }
    most_spilled = std::max(most_spilled, spilled);
    NetworkReport::Pass shown = {volume(pass.strips), strip_of(graph, pass), pass.thread_split,
                                 times * pass.seconds};
    // The reader and the writer count their own work, so only the rest is the layers'.
    plan.modelled_seconds += times * (pass.seconds + pass.overlap_seconds);
    plan.overlap_seconds += times * pass.overlap_seconds;
    std::map<const Group*, int> groups = {{nullptr, 0}};
    for (const Task& task : layers_of(pass)) {
      NetworkReport::Layer& layer = shown.layers.emplace_back(explain(planner, task));
      layer.seconds *= times;
      layer.group = groups.emplace(task.group.get(), groups.size()).first->second;
      plan.gemm_seconds += times * task.gemm_seconds;
      const double pixels = times * task.pixels * request.wanted.batch;
      if (task.kind == Task::Kind::load) {
        plan.work_estimate += request.load * pixels;
        plan.modelled_seconds -=
            request.rates.time_cost(request.load).seconds(request.threads) * pixels;
      }
      if (task.kind == Task::Kind::emit)
        plan.modelled_seconds -= request.emit.seconds(request.threads) * pixels;
    }
    network.passes.push_back(std::move(shown));
  }
  plan.scratch_bytes += most_spilled;
  return add_network(plan, std::move(network));
}

std::vector<NetworkReport> networks_of(const PlanReport& plan) {
  std::vector<NetworkReport> networks;
  for (const std::any& detail : plan.details) {
    if (const auto* network = std::any_cast<NetworkReport>(&detail)) networks.push_back(*network);
  }
  return networks;
}

double recompute_factor_of(const Schedule& schedule) {
  double all = 0;
  double least = 0;
  for (const Pass& pass : schedule.passes) {
    for (const Task& task : layers_of(pass)) {
      if (!task.runs_kernel() || task.pixels == 0) continue;
      all += task.seconds;
      least += task.seconds * static_cast<double>(task.domain.volume()) / task.pixels;
    }
  }
  return least > 0 ? all / least : 1;
}

}  // namespace tilewise
