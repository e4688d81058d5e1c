#include "runtime/session.hpp"

#include "base/error.hpp"
#include "base/grid.hpp"
#include "runtime/executor.hpp"
#include "runtime/planner_cache.hpp"
#include "runtime/tuning.hpp"

namespace tilewise {
namespace {

// The allowance for a job's small allocations covers this much.
constexpr Index kLeastSearchBytes = kMiB;

// One thread could not keep up with a GPU.
void convert_in_parallel(const Job& job, const View& from, const View& to) {
  constexpr Index kBytesPerThread = 256 * kKiB;
  const Box both = intersect(from.box, to.box);
  if (both.empty()) return;
  const Grid parts(both, shrink_to(both.extent(), kBytesPerThread / from.pixel_bytes()),
                   both.origin());
  job.parallel_for(parts.size(), [&](Index i, int) { convert_pixels(from, to.crop(parts[i])); });
}

}  // namespace

PlanRequest request_for(Job& job, const Device& device, OutputRequest wanted) {
  const Resources& resources = job.resources();
  // What no stage has claimed is free until the run begins.
  const Budget& budget = job.budget();
  const Index spare = budget.limit() - std::max(budget.min_bytes(), budget.used());
  return {.wanted = std::move(wanted),
          .policy = resources.policy,
          .workspace_limit = resources.workspace.value_or(kUnlimited),
          .threads = job.threads(),
          .rates = job.rates(),
          .factors = TimingCache(device.name()).read(kCalibrationKey),
          .timings = TimingCache(device.name(), job.threads()),
          .search_bytes = std::max(spare / 2, kLeastSearchBytes),
          .check_cancelled = [&job] { job.check_cancelled(); }};
}

NetworkClaim::NetworkClaim(Job& job, Device& device, const MemoryLimit& minimum,
                           const std::function<MemoryLimit()>& wanted, Index min_host_bytes) {
  const bool has_own_memory = device.memory_space() == MemorySpace::device;
  const Index bytes = has_own_memory ? minimum.bytes : std::max(minimum.bytes, min_host_bytes);
  Budget& budget = device.budget();
  const MemoryLimit most =
      budget.min_bytes() + bytes <= budget.limit() ? wanted() : MemoryLimit{0, 0};
  own_ = &budget.claim(bytes, std::min(most.bytes, budget.limit()), kNetworkWeight);
  if (!has_own_memory) return;
  host_ = &job.budget().claim(std::max(minimum.host_bytes, min_host_bytes),
                              std::min(most.host_bytes, job.budget().limit()), kNetworkWeight);
}

Session::Session(Job& job, Device& device, const Graph& graph, PlanRequest request,
                 PlannerCache* cache)
    : job_(job),
      device_(device),
      graph_(graph),
      batch_(request.wanted.batch),
      cache_(cache),
      planner_(cache != nullptr ? cache->take(graph, std::move(request), device)
                                : std::make_shared<Planner>(graph, std::move(request), device)) {}

Session::Session(Job& job, Device& device, const Graph& graph, const Schedule& schedule, int batch)
    : job_(job), device_(device), graph_(graph), batch_(batch), schedule_(&schedule) {}

// A planner that led to no executor may have been cancelled halfway.
Session::~Session() {
  end_planning();
  if (cache_ == nullptr || !executor_) return;
  executor_.reset();
  cache_->put(std::move(planner_));
}

MemoryLimit Session::min_memory() const { return planner_->min_memory(); }

const Schedule& Session::plan(const MemoryLimit& limit) const { return planner_->plan(limit); }

void Session::claim(Index min_host_bytes, const std::function<MemoryLimit()>& wanted) {
  const auto own = [this] { return MemoryLimit{plan({}).bytes, plan({}).host_bytes}; };
  claim_.emplace(job_, device_, min_memory(), wanted ? wanted : own, min_host_bytes);
}

NetworkReport& Session::describe(double runs, PlanReport& report) const {
  report.unused_bytes += claim_->unused_by(schedule());
  return explain(*planner_, schedule(), runs, report);
}

Index Session::tune() const {
  return tune_layers(job_, device_, *planner_, schedule(), granted().bytes);
}

void Session::end_planning() const {
  if (planner_) planner_->end_search();
}

void Session::prepare() {
  if (executor_) return;
  schedule_ = &schedule();
  end_planning();
  executor_ = std::make_unique<Executor>(job_, device_, graph_, *schedule_, batch_);
}

std::unique_ptr<Session> Session::make_twin() {
  prepare();
  auto twin = std::make_unique<Session>(job_, device_, graph_, *schedule_, batch_);
  twin->executor_ =
      std::make_unique<Executor>(job_, device_, graph_, *schedule_, batch_, executor_.get());
  return twin;
}

Index Session::twin_bytes(const Schedule& schedule) const {
  Index bytes = schedule.bytes;
  for (size_t i = 0; i < graph_.nodes.size(); ++i) {
    if (graph_.nodes[i].as<Convolution>() == nullptr) continue;
    for (const AlgorithmInfo& info : schedule.algorithms[i]) bytes -= info.prepared_bytes;
  }
  return bytes;
}

void Session::run(RunInputs inputs, const TakeRows& take, const std::optional<Box>& part) {
  prepare();
  const Executor::StopGuard stop(*executor_);
  executor_->start(std::move(inputs));
  executor_->finish(take, part);
}

void Session::start(RunInputs inputs) {
  prepare();
  strips_ = strips();
  strip_ = -1;
  executor_->start(std::move(inputs));
}

std::vector<Box> Session::strips() const {
  const Pass& last = schedule().passes.back();
  std::vector<Box> boxes(volume(last.strips));
  for (Index i = 0; i < std::ssize(boxes); ++i) boxes[i] = last.boxes(graph_, i)[last.leader];
  return boxes;
}

void Session::read(const View& out) {
  const int axis = graph_.sweep_axis();
  if (strip_ < 0 || !strips_[strip_].contains(out.box)) {
    const auto holds = [&](const Box& strip) { return strip.contains(out.box); };
    strip_ = std::find_if(strips_.begin() + strip_ + 1, strips_.end(), holds) - strips_.begin();
    ensure(strip_ < std::ssize(strips_), "a network is read strip by strip");
    executor_->begin_strip(strip_,
                           out.box.with(axis, {out.box[axis].begin, strips_[strip_][axis].end}));
    rows_ = executor_->next();
  }
  for (; rows_; rows_ = executor_->next()) {
    const ScopedThreadLimit limit(thread_split().layers);
    convert_in_parallel(job_, rows_->pixels, out);
    if (rows_->pixels.box[axis].end >= out.box[axis].end) break;
  }
}

std::vector<float> Session::values_of(int node) const { return executor_->values_of(node); }

std::span<const float> Session::values_of(int node, std::vector<float>& room) const {
  return executor_->values_of(node, room);
}

}  // namespace tilewise
