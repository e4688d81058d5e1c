// A long step spreads the cost of a call over more rows, and lengthens every ring that is live
// across the layer. For any total of memory, the time is least when each layer's step goes with the
// square root of its cost for a call over those bytes. So early, wide layers take short steps, and
// late ones with many weights take long ones.

#include "plan/pace.hpp"

#include <cmath>
#include <numbers>

namespace tilewise {
namespace {

// Thin loads would fetch a rotated source many times over.
constexpr Index kThickLoadRows = 16;
constexpr int kMostChannelsForThickLoads = 8;

struct Stepper {
  Index grain = 1;
  Index all = 1;
  double share = 1;  // Of the longest step of any task.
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

std::vector<Stepper> steppers_of(const Graph& graph, const PlanRequest& request, const Pass& pass,
                                 const Choice& choice) {
  const int axis = graph.sweep_axis();
  const std::vector<double> live = live_bytes(graph, pass);
  std::vector<Stepper> steppers;
  for (const Task& task : pass.tasks) {
    Stepper stepper = {.all = std::max<Index>(task.domain[axis].size(), 1)};
    double call = kSecondsPerTransfer;
    if (task.runs_kernel()) {
      const Method& method = choice.prices[task.node].back()->method();
      stepper.grain = method.tile[axis];
      call = method.seconds_per_call;
    }
    if (task.kind == Task::Kind::load && graph.rank == 2 &&
        graph.nodes[task.node].channels <= kMostChannelsForThickLoads)
      stepper.grain = kThickLoadRows;
    stepper.share = static_cast<double>(stepper.all);
    if (request.policy != Policy::undivided)
      stepper.share *= std::sqrt(call / live[steppers.size()]);
    steppers.push_back(stepper);
  }
  const double longest = std::ranges::max(steppers, {}, &Stepper::share).share;
  for (Stepper& stepper : steppers) stepper.share /= longest;
  return steppers;
}

Index step_near(double rows, const Stepper& stepper, Policy policy) {
  double grains = std::clamp(rows, 1.0, double{kLongestStep}) / static_cast<double>(stepper.grain);
  if (policy != Policy::all) grains = std::exp2(std::round(std::log2(grains)));
  return std::min(std::max<Index>(std::llround(grains), 1) * stepper.grain, stepper.all);
}

}  // namespace

std::vector<Pace> paces_for(const Graph& graph, const PlanRequest& request, const Pass& pass,
                            const Choice& choice) {
  constexpr double kFurthest = 16 * kLongestStep;
  const std::vector<Stepper> steppers = steppers_of(graph, request, pass, choice);
  const double growth = request.policy == Policy::all ? std::numbers::sqrt2 : 2;
  std::vector<Pace> paces;
  for (int rung = 0; std::pow(growth, rung) <= kFurthest; ++rung) {
    Pace pace;
    for (const Stepper& stepper : steppers) {
      pace.push_back(request.step_rows ? std::min(*request.step_rows, stepper.all)
                                       : step_near(std::pow(growth, rung) * stepper.share, stepper,
                                                   request.policy));
    }
    if (paces.empty() || pace != paces.back()) paces.push_back(std::move(pace));
  }
  return paces;
}

}  // namespace tilewise
