#include "stream/patch_model.hpp"

#include "graph/stack.hpp"
#include "plan/explain.hpp"
#include "stream/executor.hpp"
#include "stream/network_array.hpp"
#include "stream/network_claim.hpp"
#include "stream/runtime_model.hpp"
#include "stream/tuning.hpp"

namespace tilewise {
namespace {

// How patches go through the executor: one at a time, or some of them as the planes of a stack.
struct Batching {
  Batching(Graph source, Index count, PlanRequest request, Device& device)
      : patches(count),
        graph(count > 1 ? stacked(std::move(source), count) : std::move(source)),
        planner(graph, with_planes(std::move(request)), device) {}

  PlanRequest with_planes(PlanRequest request) const {
    if (patches > 1) request.goal.regions.front()[kZ] = {0, patches};
    return request;
  }

  // Calls `visit` with the number of each patch in a view, and its part in its own coordinates.
  template <class Visit>
  void for_each_patch(const View& view, Visit visit) const {
    if (patches == 1) return visit(0, view);
    for (Index z = view.box[kZ].begin; z < view.box[kZ].end; ++z)
      visit(z, view.crop(view.box.with(kZ, {z, z + 1}))
                   .moved_to({0, view.box[kY].begin, view.box[kX].begin}));
  }

  Index patches;
  Graph graph;
  Planner planner;
};

struct FunctionReader final : Reader {
  void read(const View& out) override { fill(out); }
  std::function<void(const View&)> fill;
};

class ExecutorRunner final : public PatchModel::Runner {
 public:
  ExecutorRunner(Job& job, const Inference& inference, const Graph& graph, const Extent& extent,
                 Index batch, const Effort& load)
      : job_(job), patch_(Box::of(extent)), device_(open_device(job)) {
    PlanRequest request =
        request_for(job, *device_, {.regions = {Box::of(footprint_of(graph, extent).extent)}});
    request.precision = inference.options.precision;
    request.load = load;
    batchings_.emplace_back(graph, 1, request, *device_);
    if (graph.rank == 2 && batch > 1)
      batchings_.emplace_back(graph, std::min(batch, kLongestStep), request, *device_);
    claim_.emplace(
        job, *device_, batchings_.front().planner.least(),
        [this] { return needs_of(fastest({}).planner.plan(kEndless)); },
        inference.model->largest_parameter_bytes());
  }

  Plan::Network& describe(Index patches, Plan& plan) override {
    const auto times = [&](const Batching& how) {
      return static_cast<double>(patches) / static_cast<double>(how.patches);
    };
    const auto seconds = [&](const Grant& grant) {
      return times(fastest(grant)) * sweep_seconds(fastest(grant), grant);
    };
    Batching& how = fastest(claim_->granted());
    const Schedule& schedule = how.planner.plan(claim_->granted());
    plan.unused_bytes += claim_->unused_by(schedule);
    plan.starved_seconds += std::max(seconds(claim_->granted()) - seconds({}), 0.0);
    return explain(how.planner, schedule, times(how), plan);
  }

  Index tune() override {
    Planner& planner = fastest(claim_->granted()).planner;
    return tune_layers(job_, *device_, planner, planner.plan(claim_->granted()),
                       claim_->granted().bytes);
  }

  void start() override {
    chosen_ = &fastest(claim_->granted());
    readers_.resize(chosen_->graph.input_count);
    executor_.emplace(job_, *device_, chosen_->graph, chosen_->planner.plan(claim_->granted()));
  }

  void run(const PatchModel::Patches& patches) override {
    for (Index first = 0; first < patches.count; first += chosen_->patches)
      run_batch(patches, first);
  }

 private:
  static double sweep_seconds(Batching& how, const Grant& grant) {
    const Schedule& schedule = how.planner.plan(grant);
    return schedule.seconds - schedule.setup_seconds;
  }

  Batching& fastest(const Grant& grant) {
    Batching& single = batchings_.front();
    Batching& stack = batchings_.back();
    const Grant least = stack.planner.least();
    const bool stacks = least.bytes <= grant.bytes && least.host_bytes <= grant.host_bytes &&
                        sweep_seconds(stack, grant) <
                            static_cast<double>(stack.patches) * sweep_seconds(single, grant);
    return stacks ? stack : single;
  }

  void run_batch(const PatchModel::Patches& patches, Index first) {
    Executor::Run run;
    for (size_t i = 0; i < readers_.size(); ++i) {
      run.inputs.push_back({&readers_[i]});
      readers_[i].fill = [&, first, i](const View& out) {
        chosen_->for_each_patch(out, [&](Index k, const View& part) {
          if (!patch_.contains(part.box)) zero_pixels(part);
          if (const View inside = part.crop(patch_); !inside.box.empty())
            patches.read(first + k, i, inside);
        });
      };
    }
    Box wanted = chosen_->planner.request().goal.regions.front();
    if (chosen_->patches > 1) wanted[kZ].end = std::min(wanted[kZ].end, patches.count - first);
    const Executor::Stop stop(*executor_);
    executor_->start(std::move(run));
    for (Index strip = 0;
         strip < volume(chosen_->planner.plan(claim_->granted()).passes.back().strips); ++strip) {
      executor_->begin_strip(strip, wanted);
      while (const auto piece = executor_->next())
        chosen_->for_each_patch(piece->pixels,
                                [&](Index k, const View& part) { patches.take(first + k, part); });
    }
  }

  Job& job_;
  Box patch_;
  std::unique_ptr<Device> device_;
  std::deque<Batching> batchings_;
  std::optional<NetworkClaim> claim_;
  Batching* chosen_ = nullptr;
  std::vector<FunctionReader> readers_;
  std::optional<Executor> executor_;
};

class ExecutorModel final : public PatchModel {
 public:
  ExecutorModel(const Inference& inference, const Extent& extent)
      : inference_(inference), graph_(inference.graph_at(extent)), extent_(extent) {}

  Footprint footprint() const override { return footprint_of(graph_, extent_); }

  std::unique_ptr<Runner> open(Job& job, Index batch, const Effort& load) const override {
    reserve_model(job, *inference_.model, graph_);
    return std::make_unique<ExecutorRunner>(job, inference_, graph_, extent_, batch, load);
  }

 private:
  Inference inference_;
  Graph graph_;
  Extent extent_;
};

}  // namespace

std::unique_ptr<PatchModel> patch_model(const Inference& inference, const Extent& extent) {
  try {
    return std::make_unique<ExecutorModel>(inference, extent);
  } catch (const Unsupported& error) {
    return runtime_model(inference, extent, error.what());
  }
}

}  // namespace tilewise
