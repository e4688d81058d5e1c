#include "stream/tuning.hpp"

#include <cmath>
#include <set>

#include "plan/division.hpp"

namespace tilewise {
namespace {

using Clock = std::chrono::steady_clock;

constexpr double kSecondsPerTiming = 0.01;
constexpr size_t kFewestCalls = 3;
// Longer calls gain nothing more, so larger steps are not timed.
constexpr double kLongestCall = 0.02;
// A method that the model finds this many times slower than another is timed only if it is the
// first.
constexpr double kHopeless = 2.5;

// One method of one node, on zeros.
class Trial {
 public:
  Trial(Device& device, const Graph& graph, int node, const Layer& layer, const Method& method)
      : device_(device), graph_(graph), node_(graph.nodes[node]), layer_(layer), method_(method) {}

  Index bytes_for(const Extent& size) const {
    Index bytes = method_.prepared_bytes + method_.workspace_bytes(size, layer_.batch);
    for (const View& view : views_for(size)) bytes += view.batch * view.batch_stride;
    return bytes;
  }

  // The median of its calls.
  double seconds_for(const Extent& size) {
    if (!kernel_) kernel_ = device_.prepare(layer_, method_.algorithm);
    std::vector<View> views = views_for(size);
    std::vector<std::shared_ptr<std::byte>> memory;
    for (View& view : views) {
      view.data = memory.emplace_back(device_.allocate(view.batch * view.batch_stride)).get();
      device_.clear(view.data, view.batch * view.batch_stride);
    }
    const auto workspace = device_.allocate(method_.workspace_bytes(size, layer_.batch));
    device_.synchronize();
    kernel_->restart();
    std::vector<double> times;
    for (double spent = 0; times.size() <= kFewestCalls || spent < kSecondsPerTiming;
         spent += times.back()) {
      const Clock::time_point begin = Clock::now();
      kernel_->run(std::span(views).first(views.size() - 1), views.back(), workspace.get());
      device_.synchronize();
      times.push_back(std::chrono::duration<double>(Clock::now() - begin).count());
    }
    std::sort(times.begin() + 1, times.end());  // The first warms the caches.
    return times[(times.size() + 1) / 2];
  }

 private:
  // The inputs and then the output, for a box in the middle of the layer.
  std::vector<View> views_for(const Extent& size) const {
    Point origin{};
    for (const int a : kAxes) origin[a] = (layer_.extent[a] - size[a]) / 2;
    const Box box = Box::at(origin, size);
    std::vector<View> views;
    for (size_t i = 0; i < node_.inputs.size(); ++i) {
      const Graph::Node& input = graph_.nodes[node_.inputs[i]];
      Box part;
      for (const int a : kAxes) {
        const Reach reach = graph_.reach(node_, i, a, box[a]);
        part[a] = hull(reach[0], reach[1]);
      }
      views.push_back(graph_.as_input(node_, i, view_of(input.channels, part), box));
    }
    views.push_back(view_of(node_.channels, node_.global ? Box::of({1, 1, 1}) : box));
    return views;
  }

  View view_of(int channels, const Box& box) const {
    View view = View::dense(nullptr, DType::f32, channels, box, layer_.batch);
    view.place = device_.place();
    return view;
  }

  Device& device_;
  const Graph& graph_;
  const Graph::Node& node_;
  Layer layer_;
  Method method_;
  std::unique_ptr<Kernel> kernel_;
};

Timings::Table time_task(Job& job, Device& device, const Planner& planner, const Task& task,
                         const Timings::Table& known, Index bytes) {
  const Graph& graph = planner.graph();
  const PlanRequest& request = planner.request();
  const int axis = graph.sweep_axis();
  Extent box = task.widest;
  box[axis] =
      request.policy == Policy::undivided ? task.step_rows : std::min(box[axis], kLongestStep);
  const std::vector<Price>& prices = planner.prices()[task.node];
  const auto modelled = [&](const Price& price) { return price.method().seconds(box, 1); };
  const double fastest = modelled(std::ranges::min(prices, {}, modelled));
  Timings::Table found;
  for (const Price& price : prices) {
    if (&price != &prices.front() && modelled(price) > kHopeless * fastest) continue;
    const Method& method = price.method();
    Trial trial(device, graph, task.node, layer_of(graph, task.node, request), method);
    Extent size = box;
    for (const Index rows : sizes_under(request.policy, box[axis], method.tile[axis])) {
      job.check_cancelled();
      size[axis] = rows;
      if (trial.bytes_for(size) > bytes) break;
      const std::string name = timing_name(method.algorithm, size);
      const double seconds =
          known.contains(name) ? known.at(name) : found[name] = trial.seconds_for(size);
      if (seconds > kLongestCall) break;
    }
  }
  return found;
}

Op convolution(Index kernel, int ins, int outs, int groups = 1) {
  const Window window = {.kernel = kernel, .pad_begin = kernel / 2, .pad_end = kernel / 2};
  return Convolution{
      .window = {Window{}, window, window},
      .groups = groups,
      .input_channels = {ins},
      .out_channels = outs,
      .weights = std::make_shared<std::vector<float>>(kernel * kernel * ins / groups * outs),
      .scale = std::vector(outs, 1.0F),
      .bias = std::vector(outs, 0.0F),
      .rectifier = {.low = 0}};
}

// Layers of usual networks, each with the size of its input and of a call.
struct Probe {
  Op op;
  int ins;
  int outs;
  Extent call;
};

std::vector<Probe> probes() {
  constexpr Index kSide = 1024;
  const AxisMap pooled = {PoolMap{{.kernel = 2, .pad_end = 1}}, kSide};
  return {{convolution(3, 32, 32), 32, 32, {1, 12, 512}},
          {convolution(3, 64, 64), 64, 64, {1, 12, 512}},
          {convolution(3, 128, 128), 128, 128, {1, 12, 192}},
          {convolution(3, 256, 256), 256, 256, {1, 12, 96}},
          {convolution(1, 32, 96), 32, 96, {1, 8, 512}},
          {convolution(1, 512, 256), 512, 256, {1, 8, 128}},
          {convolution(3, 6, 6), 6, 6, {1, 64, 1024}},
          {convolution(5, 32, 32), 32, 32, {1, 12, 288}},
          {convolution(7, 32, 32), 32, 32, {1, 10, 240}},
          {convolution(3, 96, 96, 96), 96, 96, {1, 8, 512}},
          {convolution(5, 240, 240, 240), 240, 240, {1, 8, 128}},
          {Resample{{AxisMap{}, pooled, pooled}, true}, 64, 64, {1, 8, 512}},
          {Rectifier{}, 64, 64, {1, 8, 512}},
          {Activation{}, 64, 64, {1, 8, 512}},
          {ArgMax{}, 8, 1, {1, 8, 512}},
          {GlobalPool{}, 64, 64, {1, 8, 512}}};
}

}  // namespace

PlanRequest request_for(Job& job, const Device& device, Goal goal) {
  const Resources& resources = job.resources();
  return {.goal = std::move(goal),
          .policy = resources.policy,
          .workspace_limit = resources.workspace.value_or(kEndless),
          .threads = job.threads(),
          .rates = job.rates(),
          .timings = Timings(device.name(), job.threads())};
}

Index tune_layers(Job& job, Device& device, const Planner& planner, const Schedule& schedule,
                  Index bytes) {
  const Timings timings(device.name(), job.threads());
  Index count = 0;
  std::set<std::string> done;
  for (const Pass& pass : schedule.passes) {
    for (const Task& task : pass.tasks) {
      if (!task.runs_kernel() || task.domain.empty()) continue;
      const std::string key = timing_key(planner.graph(), task.node, planner.request().goal.batch);
      job.report_progress("timing layers", static_cast<double>(task.node) /
                                               static_cast<double>(planner.graph().nodes.size()));
      if (!done.insert(key).second) continue;
      const Timings::Table found = time_task(job, device, planner, task, timings.read(key), bytes);
      if (!found.empty()) timings.update(key, found);
      count += std::ssize(found);
    }
  }
  return count;
}

void calibrate_algorithms(Job& job, Device& device) {
  constexpr Extent kImage = {1, 1024, 1024};
  std::map<Algorithm, std::vector<double>> logs;
  for (Probe& probe : probes()) {
    Graph graph = {.input_count = 1, .nodes = {{.extent = kImage, .channels = probe.ins}}};
    const int node = graph.add_pointwise("", std::move(probe.op), 0, probe.outs);
    graph.nodes[node].global = graph.nodes[node].as<GlobalPool>() != nullptr;
    const Layer layer = layer_of(graph, node, {});
    for (const Method& method : device.methods(layer)) {
      job.check_cancelled();
      Trial trial(device, graph, node, layer, method);
      if (trial.bytes_for(probe.call) > kCalibrationBytes) continue;
      logs[method.algorithm].push_back(
          std::log(trial.seconds_for(probe.call) / method.seconds(probe.call, 1)));
    }
  }
  Timings::Table factors;
  for (const auto& [algorithm, values] : logs)
    factors.emplace(algorithm, std::exp(std::reduce(values.begin(), values.end()) /
                                        static_cast<double>(values.size())));
  Timings(device.name(), job.threads()).update(kFactorsKey, factors);
}

}  // namespace tilewise
