#include "stream/patch_model.hpp"

#include "core/fail.hpp"
#include "graph/lower.hpp"
#include "graph/onnx/runtime.hpp"
#include "plan/planner.hpp"
#include "stream/executor.hpp"
#include "stream/network_array.hpp"

namespace tilewise {
namespace {

// A patch, with zeros beyond it.
struct PatchReader final : Reader {
  void read(const View& out) override {
    if (!patch.box.contains(out.box)) zero_pixels(out);
    copy_pixels(patch, out);
  }
  View patch;
};

class ExecutorRunner final : public PatchModel::Runner {
 public:
  ExecutorRunner(Job& job, const Graph& graph, const Extent& out, Index least_bytes)
      : job_(job),
        graph_(graph),
        device_(open_device(job)),
        planner_(graph, {.goal = {.regions = {Box::of(out)}}}, *device_),
        claim_(job.budget().claim(
            std::max(planner_.least_bytes(), least_bytes),
            planner_.plan(job.budget().limit() + planner_.least_bytes()).bytes, kNetworkWeight)) {}

  void start() override {
    schedule_ = planner_.plan(claim_.granted);
    executor_.emplace(job_, *device_, graph_, schedule_);
  }
  int lanes() const override { return 1; }

  void run(std::span<const View> inputs, const View& out, int /*lane*/) override {
    std::vector<PatchReader> readers(inputs.size());
    Executor::Run run;
    for (size_t i = 0; i < inputs.size(); ++i) {
      readers[i].patch = inputs[i];
      run.inputs.push_back({&readers[i]});
    }
    executor_->start(std::move(run));
    for (Index strip = 0; strip < volume(schedule_.passes.back().strips); ++strip) {
      executor_->begin_strip(strip);
      while (const auto piece = executor_->next()) copy_pixels(piece->pixels, out);
    }
  }

 private:
  Job& job_;
  const Graph& graph_;
  std::unique_ptr<Device> device_;
  Planner planner_;
  const Claim& claim_;
  Schedule schedule_;
  std::optional<Executor> executor_;
};

class ExecutorModel final : public PatchModel {
 public:
  ExecutorModel(const Inference& inference, const Extent& extent)
      : model_(inference.model), graph_(inference.graph_at(extent)), extent_(extent) {}

  Footprint footprint() const override { return footprint_of(graph_, extent_); }

  std::unique_ptr<Runner> open(Job& job) const override {
    reserve_model(job, *model_, graph_);
    return std::make_unique<ExecutorRunner>(job, graph_, footprint().extent,
                                            model_->largest_parameter_bytes());
  }

 private:
  std::shared_ptr<const ModelFile> model_;
  Graph graph_;
  Extent extent_;
};

class RuntimeRunner final : public PatchModel::Runner {
 public:
  // The C library keeps some of what is freed, so the heaps get only a part of the claim.
  static constexpr Index kClaimed = 5;
  static constexpr Index kUsable = 4;

  RuntimeRunner(Job& job, const RuntimeSession& session)
      : session_(session),
        lanes_(job.threads()),
        claim_(job.budget().claim(lanes_ * kClaimed * ceil_div(session.call_bytes(), kUsable),
                                  lanes_ * kClaimed * session.call_bytes())) {}

  void start() override {
    for (int i = 0; i < lanes_; ++i)
      heaps_.emplace_back(claim_.granted / lanes_ / kClaimed * kUsable);
  }
  int lanes() const override { return lanes_; }
  void run(std::span<const View> inputs, const View& out, int lane) override {
    session_.run(inputs, out, heaps_[lane]);
  }

 private:
  const RuntimeSession& session_;
  int lanes_;
  const Claim& claim_;
  std::vector<Heap> heaps_;
};

std::vector<RuntimeSession::Input> runtime_inputs(const Inference& inference,
                                                  const Extent& extent) {
  const ModelFile& model = *inference.model;
  const int rank = inference.input().rank;
  std::vector<RuntimeSession::Input> inputs;
  for (size_t i = 0; i < inference.inputs.size(); ++i) {
    const int channels = inference.inputs[i]->info().channels;
    const bool last = check_input(model, i, rank, channels);
    inputs.push_back({channels, last});
    const std::vector<Index>& shape = model.inputs[i].shape;
    if (shape.empty()) continue;
    std::vector<Index> sides(shape.begin() + (last ? 1 : 2), shape.end() - (last ? 1 : 0));
    const auto fits = [](Index stated, Index given) { return stated == 0 || stated == given; };
    if (std::equal(sides.begin(), sides.end(), extent.end() - rank, fits)) continue;
    std::ranges::reverse(sides);
    fail(Fault::usage, "--window {}: the model takes only the size {}; give that",
         join(inference.options.window), join(sides));
  }
  return inputs;
}

class RuntimeModel final : public PatchModel {
 public:
  RuntimeModel(const Inference& inference, const Extent& extent, std::string reason)
      : model_(inference.model),
        session_(*model_, inference.output(), inference.input().rank, extent,
                 runtime_inputs(inference, extent)),
        extent_(extent),
        reason_(std::move(reason)) {}

  Footprint footprint() const override {
    Footprint result = {session_.out_extent(), session_.out_channels()};
    for (const int a : kAxes)
      result.stride[a] = static_cast<double>(extent_[a]) / static_cast<double>(result.extent[a]);
    return result;
  }

  std::unique_ptr<Runner> open(Job& job) const override {
    reserve_model(job, *model_, {});
    job.budget().reserve(session_.resident_bytes());
    job.warn(text("{}; the windows run on ONNX Runtime", reason_));
    return std::make_unique<RuntimeRunner>(job, session_);
  }

 private:
  std::shared_ptr<const ModelFile> model_;
  RuntimeSession session_;
  Extent extent_;
  std::string reason_;
};

}  // namespace

std::unique_ptr<PatchModel> patch_model(const Inference& inference, const Extent& extent) {
  try {
    return std::make_unique<ExecutorModel>(inference, extent);
  } catch (const Unsupported& error) {
    return std::make_unique<RuntimeModel>(inference, extent, error.what());
  }
}

}  // namespace tilewise
