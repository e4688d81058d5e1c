#include "runtime/tuning.hpp"

#include <cmath>

#include "plan/algorithms/micro_batch_split.hpp"
#include "plan/groups.hpp"
#include "runtime/session.hpp"

namespace tilewise {
namespace {

using Clock = std::chrono::steady_clock;

constexpr double kSecondsPerTiming = 0.004;
constexpr size_t kFewestCalls = 2;
// A busy machine slows all calls for a while, so each is timed in rounds, and its best one counts.
constexpr int kRounds = 3;
// Longer calls gain nothing more, so larger steps are not timed.
constexpr double kLongestCall = 0.02;
// An algorithm that the model finds this many times slower than another is timed only if it is the
// first.
constexpr double kMaxSlowdownToTime = 2.5;

// One algorithm of one node, on zeros, on one thread.
class Trial {
 public:
  Trial(Device& device, const Graph& graph, int node, const Layer& layer, const AlgorithmInfo& info)
      : device_(device), graph_(graph), node_(graph.nodes[node]), layer_(layer), info_(info) {}

  Index bytes_for(const Extent& size) const {
    return info_.prepared_bytes + info_.workspace_bytes(size, layer_.batch) + operand_bytes(size);
  }

  // The median of its calls.
  double seconds_for(const Extent& size) {
    if (!kernel_) kernel_ = device_.prepare(layer_, info_.algorithm);
    std::vector<View> views = views_for(size);
    std::vector<std::shared_ptr<std::byte>> memory;
    for (View& view : views) {
      view.data = memory.emplace_back(device_.allocate(view.batch * view.batch_stride)).get();
      device_.clear(view.data, view.batch * view.batch_stride);
    }
    const auto workspace = device_.allocate(info_.workspace_bytes(size, layer_.batch));
    device_.synchronize();
    kernel_->reset();
    std::vector<double> times;
    double spent = 0;
    while (times.size() <= kFewestCalls || spent < kSecondsPerTiming) {
      const Clock::time_point begin = Clock::now();
      kernel_->run({std::span(views).first(views.size() - 1), views.back(), workspace.get()});
      device_.synchronize();
      spent += times.emplace_back(std::chrono::duration<double>(Clock::now() - begin).count());
    }
    std::sort(times.begin() + 1, times.end());  // The first warms the caches.
    return times[times.size() / 2];
  }

 private:
  Index operand_bytes(const Extent& size) const {
    Index bytes = 0;
    for (const View& view : views_for(size)) bytes += view.batch * view.batch_stride;
    return bytes;
  }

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
        const InputRanges reach = graph_.required_region(node_, i, a, box[a]);
        part[a] = hull(reach[0], reach[1]);
      }
      views.push_back(graph_.as_input(node_, i, view_of(input, part), box));
    }
    views.push_back(view_of(node_, node_.global ? Box::of({1, 1, 1}) : box));
    return views;
  }

  View view_of(const Graph::Node& tensor, const Box& box) const {
    View view = tensor.view(nullptr, box, layer_.batch);
    view.space = device_.memory_space();
    return view;
  }

  Device& device_;
  const Graph& graph_;
  const Graph::Node& node_;
  Layer layer_;
  AlgorithmInfo info_;
  std::unique_ptr<Kernel> kernel_;
};

void keep_least(TimingCache::Table& table, const std::string& name, double seconds) {
  double& least = table.try_emplace(name, seconds).first->second;
  least = std::min(least, seconds);
}

// Adds to `found` what is not `known`.
void time_task(Job& job, Device& device, const Planner& planner, const Task& task, Index bytes,
               const TimingCache::Table& known, TimingCache::Table& found) {
  const Graph& graph = planner.graph();
  const PlanRequest& request = planner.request();
  const int axis = graph.sweep_axis();
  Extent box = task.max_extent;
  box[axis] = request.policy == Policy::undivided ? task.step_rows
                                                  : std::min(box[axis], request.max_step_rows());
  const std::vector<CostModel>& cost_models = planner.costs()[task.node];
  const auto modelled = [&](const CostModel& cost_model) {
    return cost_model.info().seconds(box, 1);
  };
  const double fastest = modelled(std::ranges::min(cost_models, {}, modelled));
  for (const CostModel& cost_model : cost_models) {
    if (&cost_model != &cost_models.front() && modelled(cost_model) > kMaxSlowdownToTime * fastest)
      continue;
    const AlgorithmInfo& info = cost_model.info();
    Trial trial(device, graph, task.node, layer_of(graph, task.node, request), info);
    Extent step = box;
    for (const Index rows : sizes_under(request.policy, box[axis], info.tile[axis])) {
      job.check_cancelled();
      step[axis] = rows;
      const Extent size = cost_model.call(step, axis).tiling.tile;
      if (trial.bytes_for(size) > bytes) break;
      const std::string name = timing_name(info.algorithm, size);
      if (!known.contains(name)) keep_least(found, name, trial.seconds_for(size));
      if ((known.contains(name) ? known : found).at(name) > kLongestCall) break;
    }
  }
}

Op convolution(Index kernel, int ins, int outs, int groups = 1) {
  const SlidingWindow window = {.kernel = kernel, .pad_begin = kernel / 2, .pad_end = kernel / 2};
  return Convolution{.window = {SlidingWindow{}, window, window},
                     .groups = groups,
                     .input_channels = {ins},
                     .out_channels = outs,
                     .weights = std::vector<float>(kernel * kernel * ins / groups * outs),
                     .scale = std::vector(outs, 1.0F),
                     .bias = std::vector(outs, 0.0F),
                     .relu_clip = {.low = 0}};
}

// Layers of usual networks, each with the size of its input and of a call.
struct Probe {
  Op op;
  int ins;
  Extent call;
};

std::vector<Probe> probes() {
  constexpr Index kSide = 1024;
  const AxisMap pooled = {PoolMap{{.kernel = 2, .pad_end = 1}}, kSide};
  return {{convolution(3, 32, 32), 32, {1, 12, 96}},
          {convolution(3, 64, 64), 64, {1, 12, 96}},
          {convolution(3, 128, 128), 128, {1, 12, 64}},
          {convolution(3, 256, 256), 256, {1, 12, 64}},
          {convolution(1, 32, 96), 32, {1, 4, 96}},
          {convolution(1, 512, 256), 512, {1, 4, 48}},
          {convolution(3, 6, 6), 6, {1, 32, 256}},
          {convolution(5, 32, 32), 32, {1, 12, 96}},
          {convolution(7, 32, 32), 32, {1, 10, 120}},
          {convolution(3, 96, 96, 96), 96, {1, 4, 96}},
          {convolution(5, 240, 240, 240), 240, {1, 4, 48}},
          {Resample{{AxisMap{}, pooled, pooled}, true}, 64, {1, 4, 96}},
          {ChannelAffine{std::vector(64, 1.0F), std::vector(64, 1.0F)}, 64, {1, 4, 96}},
          {Activation{}, 64, {1, 4, 96}},
          {ArgMax{}, 8, {1, 4, 96}},
          {GlobalPool{}, 64, {1, 4, 96}}};
}

// Each algorithm's time, over the analytical model's.
std::map<Algorithm, double> ratios_on(Job& job, Device& device, Probe probe) {
  constexpr Extent kImage = {1, 1024, 1024};
  Graph graph = {.input_count = 1, .nodes = {{.extent = kImage, .channels = probe.ins}}};
  const int node = graph.add("", std::move(probe.op), {0});
  const Layer layer = layer_of(graph, node, {});
  std::map<Algorithm, double> ratios;
  for (const AlgorithmInfo& info : device.algorithms(layer)) {
    job.check_cancelled();
    Trial trial(device, graph, node, layer, info);
    if (trial.bytes_for(probe.call) <= kCalibrationBytes)
      ratios[info.algorithm] = trial.seconds_for(probe.call) / info.seconds(probe.call, 1);
  }
  return ratios;
}

}  // namespace

Index tune_layers(Job& job, Device& device, const Planner& planner, const Schedule& schedule,
                  Index bytes) {
  // Algorithms that the schedule passed over may need more than it claimed.
  bytes += device.budget().limit() - device.budget().committed();
  const TimingCache timings(device.name(), job.threads());
  std::map<std::string, Task> tasks;
  for (const Pass& pass : schedule.passes) {
    for (const Task& task : layers_of(pass)) {
      if (task.runs_kernel() && !task.domain.empty())
        tasks.emplace(timing_key(planner.graph(), task.node, planner.request()), task);
    }
  }
  std::map<std::string, TimingCache::Table> found;
  double done = 0;
  for (int round = 0; round < kRounds; ++round) {
    for (const auto& [key, task] : tasks) {
      job.report_progress("timing layers", done++ / static_cast<double>(kRounds * tasks.size()));
      time_task(job, device, planner, task, bytes, timings.read(key), found[key]);
    }
  }
  Index count = 0;
  for (const auto& [key, table] : found) {
    if (!table.empty()) timings.update(key, table);
    count += std::ssize(table);
  }
  return count;
}

bool has_calibration(const Device& device) {
  return !TimingCache(device.name()).read(kCalibrationKey).empty();
}

double device_rate(Job& job, Device& device) {
  constexpr int kChannels = 64;
  constexpr Extent kImage = {1, 240, 1200};
  Graph graph = {.input_count = 1, .nodes = {{.extent = kImage, .channels = kChannels}}};
  graph.add("", convolution(3, kChannels, kChannels), {0});
  const CostModels cost_models = cost_models_of(graph, request_for(job, device, {}), device);
  const CostModel& best =
      *std::ranges::min_element(cost_models.back(), {}, &CostModel::min_seconds_per_pixel);
  return 2.0 * 3 * 3 * kChannels * kChannels / best.min_seconds_per_pixel();
}

double slowness_now(Job& job, Device& device) {
  constexpr int kChannels = 64;
  double sum = 0;
  for (const auto& [algorithm, ratio] :
       ratios_on(job, device, {convolution(3, kChannels, kChannels), kChannels, {1, 12, 96}}))
    sum += ratio;
  return sum;
}

void calibrate_algorithms(Job& job, Device& device) {
  std::map<Algorithm, TimingCache::Table> ratios;  // By probe.
  for (int round = 0; round < kRounds; ++round) {
    int number = 0;
    for (Probe& probe : probes()) {
      for (const auto& [algorithm, ratio] : ratios_on(job, device, std::move(probe)))
        keep_least(ratios[algorithm], std::to_string(number), ratio);
      ++number;
    }
  }
  TimingCache::Table factors;
  for (const auto& [algorithm, table] : ratios) {
    double logs = 0;
    for (const auto& [probe, ratio] : table) logs += std::log(ratio);
    factors.emplace(algorithm, std::exp(logs / static_cast<double>(table.size())));
  }
  TimingCache(device.name()).update(kCalibrationKey, factors);
}

}  // namespace tilewise
