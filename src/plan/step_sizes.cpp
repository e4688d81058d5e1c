// A long step spreads the cost of a call over more rows, and lengthens every ring that is live
// across the layer. For any total of memory, the time is least when each layer's step goes with the
// square root of its cost for a call over those bytes. So early, wide layers take short steps, and
// late ones with many weights take long ones.

#include <cmath>
#include <numbers>

#include "plan/groups.hpp"
#include "plan/pass_cost.hpp"

namespace tilewise {
namespace {

// Thin loads would fetch a rotated source many times over.
constexpr Index kThickLoadRows = 16;
constexpr int kMostChannelsForThickLoads = 8;

constexpr double kSecondsPerStep = 3e-6;
constexpr Index kUsualStripWidth = 4096;

struct StepScale {
  Index granularity = 1;
  Index all = 1;
  double share = 1;  // Relative to the longest step of any task.
};

// For each task, the whole sizes of the tensors whose rings its step lengthens.
std::vector<double> live_bytes(const Graph& graph, const Pass& pass) {
  const size_t count = pass.tasks.size();
  std::vector<size_t> last_reader(count);
  for (size_t t = 0; t < count; ++t) {
    last_reader[t] = t;
    for (const int source : pass.tasks[t].sources) {
      if (source != Task::kGlobal && !pass.tasks[t].is_final()) last_reader[source] = t;
    }
  }
  std::vector<double> live(count, 1);
  for (size_t t = 0; t < count; ++t) {
    const Task& task = pass.tasks[t];
    const double bytes =
        static_cast<double>(task.domain.volume()) * graph.nodes[task.rows_of(graph)].channels;
    for (size_t k = t; k <= last_reader[t]; ++k) live[k] += bytes;
  }
  return live;
}

std::vector<StepScale> step_scales_of(const Graph& graph, const PlanRequest& request,
                                      const Pass& pass, const AlgorithmSet& algorithm_set) {
  const int axis = graph.sweep_axis();
  const std::vector<double> live = live_bytes(graph, pass);
  std::vector<StepScale> scales;
  for (const Task& task : pass.tasks) {
    StepScale scale = {.all = std::max<Index>(task.domain[axis].size(), 1)};
    double call = kSecondsPerTransfer;
    if (task.group) {
      // Each step recomputes the rows that its tiles share with the last one's.
      Extent box = task.domain.extent();
      box[kX] = std::min(
          box[kX], ceil_div(kUsualStripWidth,
                            std::llround(std::ceil(graph.nodes[task.rows_of(graph)].stride[kX]))));
      const auto seconds = [&](Index rows) {
        box[axis] = std::min(rows, scale.all);
        return group_call(graph, request, algorithm_set, *task.group, box).seconds;
      };
      scale.granularity = axis == kY ? task.group->rows : 1;
      call = std::max(2 * seconds(scale.granularity) - seconds(2 * scale.granularity),
                      kSecondsPerStep);
    } else if (task.runs_kernel()) {
      const AlgorithmInfo& info = algorithm_set.costs[task.node].back()->info();
      scale.granularity = info.tile[axis];
      call = std::max(info.seconds_per_call + info.weight_seconds, kSecondsPerStep);
    }
    if (task.kind == Task::Kind::load && graph.rank == 2 &&
        graph.nodes[task.node].channels <= kMostChannelsForThickLoads)
      scale.granularity = kThickLoadRows;
    scale.share = static_cast<double>(scale.all);
    if (request.policy != Policy::undivided) scale.share *= std::sqrt(call / live[scales.size()]);
    scales.push_back(scale);
  }
  const double longest = std::ranges::max(scales, {}, &StepScale::share).share;
  for (StepScale& scale : scales) scale.share /= longest;
  return scales;
}

Index step_near(double rows, const StepScale& scale, const PlanRequest& request) {
  double multiples = std::clamp(rows, 1.0, static_cast<double>(request.max_step_rows())) /
                     static_cast<double>(scale.granularity);
  if (request.policy != Policy::all) multiples = std::exp2(std::round(std::log2(multiples)));
  return std::min(std::max<Index>(std::llround(multiples), 1) * scale.granularity, scale.all);
}

}  // namespace

std::vector<StepSizes> candidate_step_sizes(const Graph& graph, const PlanRequest& request,
                                            const Pass& pass, const AlgorithmSet& algorithm_set) {
  const auto furthest = static_cast<double>(16 * request.max_step_rows());
  const std::vector<StepScale> scales = step_scales_of(graph, request, pass, algorithm_set);
  const double growth = request.policy == Policy::all ? std::numbers::sqrt2 : 2;
  std::vector<StepSizes> step_size_options;
  for (int level = 0; std::pow(growth, level) <= furthest; ++level) {
    StepSizes step_sizes;
    for (const StepScale& scale : scales) {
      step_sizes.push_back(request.step_rows
                               ? std::min(*request.step_rows, scale.all)
                               : step_near(std::pow(growth, level) * scale.share, scale, request));
    }
    if (step_size_options.empty() || step_sizes != step_size_options.back())
      step_size_options.push_back(std::move(step_sizes));
  }
  return step_size_options;
}

}  // namespace tilewise
