// Chooses an algorithm for each layer. Weights are packed once for all passes, so the choice is
// made before strips are sized, from times on typical calls. The planner then estimates each set of
// choices with the strips that fit in the remaining memory.

#include "plan/algorithms/algorithm_sets.hpp"

#include <cmath>
#include <set>

#include "plan/algorithms/knapsack.hpp"
#include "plan/algorithms/micro_batch_split.hpp"
#include "plan/pass_cost.hpp"

namespace tilewise {
namespace {

using Candidate = Knapsack::Item;

// The size of a typical call: a strip's width in input pixels, and the rows of a step for an image
// or the pixels of a step for a volume.
struct TypicalStep {
  double image_side;
  Index image_rows;
  double volume_side;
  Index volume_pixels;
};
constexpr TypicalStep kTypical[] = {{2048, 24, 256, 8192}, {256, 12, 64, 1024}};
constexpr TypicalStep kTypicalOnGpu[] = {
    {16384, 256, 512, 4194304}, {2048, 64, 128, 262144}, kTypical[1]};

// With more workers than this, calls are larger in proportion.
constexpr double kTypicalWorkers = 2;
constexpr Index kTallestTypicalStep = 60;

// A set is a candidate only if it is faster by this fraction than the next smaller one.
constexpr double kLeastGain = 0.02;

// One node's calls for its typical step.
struct NodeCandidates {
  std::vector<MicroBatch> calls;
  Index rows = 0;
  double steps = 0;
};

NodeCandidates typical_calls(const Graph& graph, int node, const PlanRequest& request,
                             std::span<const CostModel> costs, const TypicalStep& typical) {
  const int axis = graph.sweep_axis();
  const Extent whole =
      Shard{request.wanted.shard.grid}.block_of(layer_of(graph, node, request).extent).extent();
  Extent box = whole;
  const double scale = std::max(request.workers() / kTypicalWorkers, 1.0);
  const double side =
      graph.rank == 2 ? typical.image_side * scale : typical.volume_side * std::sqrt(scale);
  for (int a = axis + 1; a <= kX && !request.step_rows; ++a)
    box[a] = std::clamp<Index>(std::llround(side / graph.nodes[node].stride[a]), 1, whole[a]);
  // Where the image is too narrow for that, steps are longer.
  const double narrowing =
      std::max(side / graph.nodes[node].stride[kX] / static_cast<double>(box[kX]), 1.0);
  Index rows = std::min<Index>(
      std::llround(static_cast<double>(typical.image_rows) * std::min(narrowing, scale)),
      std::max(kTallestTypicalStep, typical.image_rows));
  if (graph.rank == 3)
    rows = std::min(ceil_div(std::llround(static_cast<double>(typical.volume_pixels) * scale),
                             box[kY] * box[kX]),
                    request.max_step_rows());
  for (const CostModel& cost_model : costs) rows = round_up(rows, cost_model.info().tile[axis]);
  box[axis] = std::min(request.step_rows.value_or(rows), whole[axis]);

  NodeCandidates node_candidates = {
      .rows = box[axis],
      .steps = static_cast<double>(volume(whole)) / static_cast<double>(volume(box))};
  for (const CostModel& cost_model : costs)
    append_calls(cost_model, request.policy, box, axis, node_candidates.calls);
  return node_candidates;
}

// Layers share one workspace, so its size is a maximum and not a sum. Each possible size is
// therefore a separate knapsack problem.
std::set<Index> workspace_limits(std::span<const NodeCandidates> all_candidates, Index least,
                                 Index most) {
  constexpr Index kLeastLimit = 256 * kKiB;
  Index largest = least;
  for (const NodeCandidates& node_candidates : all_candidates) {
    const auto fastest = node_candidates.rows > 0
                             ? fastest_split(node_candidates.calls, node_candidates.rows, most)
                             : std::nullopt;
    if (fastest) largest = std::max(largest, fastest->workspace_bytes);
  }
  std::set<Index> limits = {least, largest};
  for (Index limit = kLeastLimit; limit < largest; limit *= 2)
    limits.insert(std::max(limit, least));
  return limits;
}

// The knapsack solution for one workspace size.
class ParetoPoint {
 public:
  ParetoPoint(std::span<const NodeCandidates> all_candidates, const PlanRequest& request,
              const CostModels& costs, Index limit) {
    std::vector<std::vector<Candidate>> choices_by_node;
    for (size_t node = 0; node < all_candidates.size(); ++node) {
      choices_by_node.emplace_back();
      options_.emplace_back();
      if (costs[node].empty()) {
        choices_by_node.back().emplace_back();
        options_.back().emplace_back();
        continue;
      }
      for (const MicroBatchSplit& split :
           splits_by_algorithms(all_candidates[node].calls, all_candidates[node].rows, limit)) {
        Option& option =
            options_.back().emplace_back(Option{.workspace_bytes = split.workspace_bytes});
        Index bytes = 0;
        for (const CostModel& cost_model : costs[node]) {
          if (std::ranges::count(split.calls, cost_model.info().algorithm,
                                 &MicroBatch::algorithm) == 0)
            continue;
          option.costs.push_back(&cost_model);
          bytes += cost_model.info().prepared_bytes;
        }
        choices_by_node.back().push_back(
            {split.seconds * all_candidates[node].steps + seconds_to_prepare(bytes, request),
             bytes});
      }
    }
    knapsack_.emplace(choices_by_node);
  }

  std::vector<Candidate> totals() const { return knapsack_->front(); }

  AlgorithmSet set_at(size_t point) const {
    AlgorithmSet algorithm_set = {.prepared_bytes = totals()[point].bytes};
    const std::vector<int> picks = knapsack_->picks(point);
    for (size_t node = 0; node < picks.size(); ++node) {
      const Option& option = options_[node][picks[node]];
      algorithm_set.costs.push_back(option.costs);
      algorithm_set.workspace_bytes =
          std::max(algorithm_set.workspace_bytes, option.workspace_bytes);
    }
    return algorithm_set;
  }

 private:
  struct Option {
    std::vector<const CostModel*> costs;
    Index workspace_bytes = 0;
  };

  std::vector<std::vector<Option>> options_;  // By node.
  std::optional<Knapsack> knapsack_;
};

void add_algorithm_sets(std::span<const NodeCandidates> all_candidates, const PlanRequest& request,
                        const CostModels& costs, std::vector<AlgorithmSet>& algorithm_sets) {
  struct Point {
    Index bytes;
    double seconds;
    size_t front;
    size_t number;
    auto operator<=>(const Point&) const = default;
  };
  std::vector<ParetoPoint> fronts;
  std::vector<Point> points;
  const Index least = baseline_algorithms(costs).workspace_bytes;
  for (const Index limit : workspace_limits(all_candidates, least, request.workspace_limit)) {
    const std::vector<Candidate> totals =
        fronts.emplace_back(all_candidates, request, costs, limit).totals();
    for (size_t i = 0; i < totals.size(); ++i)
      points.push_back({totals[i].bytes + limit, totals[i].seconds, fronts.size() - 1, i});
  }
  std::ranges::sort(points);
  const Point* fastest = &*std::ranges::min_element(points, {}, &Point::seconds);
  double last = HUGE_VAL;
  for (const Point& point : points) {
    if (point.seconds > (1 - kLeastGain) * last && &point != fastest) continue;
    last = point.seconds;
    AlgorithmSet algorithm_set = fronts[point.front].set_at(point.number);
    if (std::ranges::count(algorithm_sets, algorithm_set) == 0)
      algorithm_sets.push_back(std::move(algorithm_set));
  }
}

}  // namespace

double seconds_to_prepare(Index bytes, const PlanRequest& request) {
  constexpr double kSecondsToFillByte = 0.5e-9;  // Weights are reordered or transformed.
  const double fresh = request.maps_memory ? request.rates[WorkKind::fresh_memory] : 0;
  return request.setup_share * static_cast<double>(bytes) * (fresh + kSecondsToFillByte) /
         request.threads;
}

AlgorithmSet baseline_algorithms(const CostModels& costs) {
  AlgorithmSet algorithm_set = {.costs = {costs.size(), std::vector<const CostModel*>()}};
  for (size_t node = 0; node < costs.size(); ++node) {
    if (costs[node].empty()) continue;
    algorithm_set.costs[node] = {&costs[node].front()};
    const AlgorithmInfo& info = costs[node].front().info();
    algorithm_set.prepared_bytes += info.prepared_bytes;
    algorithm_set.workspace_bytes =
        std::max(algorithm_set.workspace_bytes, costs[node].front().min_workspace_bytes());
  }
  return algorithm_set;
}

std::vector<AlgorithmSet> pareto_algorithm_sets(const Graph& graph, const PlanRequest& request,
                                                const CostModels& costs) {
  std::vector<AlgorithmSet> algorithm_sets;
  for (const TypicalStep& typical :
       request.is_on_host() ? std::span<const TypicalStep>(kTypical) : kTypicalOnGpu) {
    std::vector<NodeCandidates> all_candidates(graph.nodes.size());
    for (int node = graph.input_count; node < std::ssize(all_candidates); ++node)
      all_candidates[node] = typical_calls(graph, node, request, costs[node], typical);
    add_algorithm_sets(all_candidates, request, costs, algorithm_sets);
  }
  if (std::ranges::count(algorithm_sets, baseline_algorithms(costs)) == 0)
    algorithm_sets.push_back(baseline_algorithms(costs));
  for (AlgorithmSet& algorithm_set : algorithm_sets)
    algorithm_set.has_groups = request.allows_groups && request.is_on_host();
  std::ranges::stable_sort(algorithm_sets, {}, &AlgorithmSet::bytes);
  return algorithm_sets;
}

}  // namespace tilewise
