#include "backend/device.hpp"
#include "base/error.hpp"
#include "inference/engine.hpp"
#include "inference/ort_window_model.hpp"
#include "model/lower.hpp"
#include "model/split.hpp"

namespace tilewise {
namespace {

// Each thread takes whole patches, with a heap of its own. The model may be a tail, whose inputs
// another engine computes.
class OrtEngine final : public Engine {
 public:
  static constexpr Index kClaimed = OrtWindowModel::kClaimed;
  static constexpr Index kUsable = OrtWindowModel::kUsable;

  OrtEngine(Job& job, const OrtWindowModel& model, const WorkEstimate& load,
            std::unique_ptr<Engine> front = nullptr)
      : job_(job),
        model_(model),
        front_(std::move(front)),
        cost_(model.reserve(job)),
        load_(load),
        // Loading the weights takes this memory before any window does.
        claim_(
            job.budget().claim(std::max(job.threads() * kClaimed * ceil_div(cost_.bytes, kUsable),
                                        model.weights().loading),
                               job.threads() * kClaimed * cost_.bytes)) {
    for (const View& view : views()) job.budget().claim(job.threads() * view.batch_stride);
    if (gpu_ && !front_) claim_gpu();
  }

  NetworkReport& describe(Index patches, PlanReport& plan) override {
    const OrtWindowModel::Spec& spec = model_.spec();
    const auto count = static_cast<double>(patches);
    plan.modelled_seconds += count * cost_.seconds / job_.threads();
    plan.unused_bytes += claim_.granted - claim_.min_bytes;
    if (front_) return front_->describe(patches, plan);
    plan.work_estimate +=
        load_ * (count * static_cast<double>(volume(spec.extent) * std::ssize(spec.inputs)));
    return add_network(plan, {.receptive_field = spec.extent, .timings = "one window's"});
  }

  Index tune() override { return front_ ? front_->tune() : 0; }

  void start() override {
    if (front_) front_->start();
    ensure(cost_.session != nullptr, "a job that fits has tried a window");
    if (gpu_claim_ != nullptr) gpu_session_ = model_.load(ort::Gpu{*gpu_, gpu_claim_->granted});
    for (int i = 0; i < job_.threads(); ++i) {
      ThreadState& state = thread_states_.emplace_back(
          std::make_unique<Heap>(claim_.granted / job_.threads() / kClaimed * kUsable), views());
      for (View& view : state.views)
        view.data = state.memory.emplace_back(job_.budget().allocate(view.batch_stride)).data();
    }
  }

  void run(const Patches& patches) override {
    for (Index first = 0; first < patches.count; first += std::ssize(thread_states_)) {
      const Index count = std::min(std::ssize(thread_states_), patches.count - first);
      const auto take = [&](Index k) {
        patches.take(first + k, 0, thread_states_[k].views.back());
      };
      if (front_) run_front(patches, first, count);
      job_.parallel_for(count, [&](Index k, int) {
        const auto inputs = std::span(thread_states_[k].views).first(model_.spec().inputs.size());
        for (size_t i = 0; i < inputs.size() && !front_; ++i) patches.read(first + k, i, inputs[i]);
        const TraceSpan span = job_.span(Stage::layers, "ONNX Runtime");
        model_.run(gpu_session_ ? *gpu_session_ : *cost_.session, inputs,
                   thread_states_[k].views.back(), *thread_states_[k].heap);
        if (patches.takes_at_once) take(k);
      });
      for (Index k = 0; k < count && !patches.takes_at_once; ++k) take(k);
    }
  }

 private:
  struct ThreadState {
    std::unique_ptr<Heap> heap;
    std::vector<View> views;
    std::vector<Buffer> memory;
  };

  void run_front(const Patches& patches, Index first, Index count) {
    front_->run(
        {count,
         [&](Index k, size_t input, const View& out) { patches.read(first + k, input, out); },
         [&](Index k, size_t output, const View& pixels) {
           copy_pixels(pixels, thread_states_[k].views[output]);
         },
         true});
  }

  // The trial ran on the CPU, so the GPU needs a second session.
  void claim_gpu() {
    if (!ort::supports_cuda())
      return job_.warn("this ONNX Runtime has no CUDA provider, so the windows run on the CPU");
    Budget& budget = open_device(job_)->budget();
    gpu_claim_ =
        &budget.claim(model_.weights().resident + job_.threads() * cost_.bytes, budget.limit());
    job_.budget().reserve(model_.resident_bytes() + model_.weights().loading);
  }

  // Returns views of the inputs and then the output, with no memory yet.
  std::vector<View> views() const {
    std::vector<View> all;
    for (const OrtWindowModel::Input& input : model_.spec().inputs)
      all.push_back(View::dense(nullptr, DType::f32, input.channels, Box::of(input.extent)));
    all.push_back(View::dense(nullptr, DType::f32, static_cast<int>(model_.output().channels),
                              Box::of(model_.output().extent)));
    return all;
  }

  Job& job_;
  const OrtWindowModel& model_;
  std::unique_ptr<Engine> front_;
  OrtWindowModel::WindowCost cost_;
  std::optional<int> gpu_ = gpu_number(job_.resources().device);
  const Claim* gpu_claim_ = nullptr;
  std::unique_ptr<ort::Session> gpu_session_;
  WorkEstimate load_;
  const Claim& claim_;
  std::vector<ThreadState> thread_states_;
};

std::vector<OrtWindowModel::Input> window_inputs(const Inference& inference, const Extent& extent) {
  const ModelFile& model = *inference.model;
  const int rank = inference.rank();
  std::vector<OrtWindowModel::Input> inputs;
  for (size_t i = 0; i < inference.inputs.size(); ++i) {
    const int channels = inference.inputs[i].array->info().channels;
    const bool last = check_input(model, i, rank, channels);
    const std::string& axes = model.inputs[i].axes;
    if (!axes.empty() &&
        (std::ssize(axes) != rank + 2 || axes[0] != 'b' || (axes[1] != 'c' && !last)))
      throw InputError(model.name,
                       "on ONNX Runtime, its axes must be the batch, and the channels before or "
                       "after the others");
    inputs.push_back({channels, last, extent});
    const std::vector<Index>& shape = model.inputs[i].shape;
    if (shape.empty()) continue;
    std::vector<Index> sides(shape.begin() + (last ? 1 : 2), shape.end() - (last ? 1 : 0));
    const auto fits = [](Index stated, Index given) { return stated == 0 || stated == given; };
    if (std::equal(sides.begin(), sides.end(), extent.end() - rank, fits)) continue;
    std::ranges::reverse(sides);
    throw UsageError(option("window", join(inference.options.window)),
                     "the model takes only the size {}", join(sides))
        .with_hint("give that");
  }
  return inputs;
}

OutputGeometry geometry_of(const OutputShape& shape) {
  return {shape.extent, static_cast<int>(shape.channels), false, shape.offset, shape.stride};
}

std::optional<EngineFactory> split_engine(Inference inference, OrtWindowModel::Spec spec) {
  if (!spec.lists_boxes || spec.inputs.size() > 1 || spec.inputs.front().channels_last)
    return std::nullopt;
  std::optional<SplitModel> split =
      split_model(spec.model, spec.extent, std::array{spec.inputs.front().channels}, spec.output);
  if (!split) return std::nullopt;
  inference.model = split->whole;
  spec.model = split->tail;
  spec.inputs.clear();
  for (const int output : split->front.outputs) {
    const Graph::Node& node = split->front.nodes[output];
    spec.inputs.push_back({node.channels, false, node.extent});
  }
  EngineFactory front = executor_engine(inference, spec.extent, std::move(split->front));
  const auto tail = std::make_shared<OrtWindowModel>(std::move(spec));
  return EngineFactory{geometry_of(tail->output()),
                       [tail, front = std::move(front)](Job& job, Index batch, Index total,
                                                        const WorkEstimate& load) {
                         return std::make_unique<OrtEngine>(
                             job, *tail, load,
                             front.open(job, std::min<Index>(batch, job.threads()), total, load));
                       }};
}

}  // namespace

EngineFactory ort_engine(const Inference& inference, const Extent& extent, const Message& reason) {
  const OrtWindowModel::Spec spec = {
      inference.model, inference.outputs().front(),      inference.rank(),
      extent,          window_inputs(inference, extent), inference.lists_boxes};
  if (inference.outputs().size() > 1)
    throw UsageError(option("output", inference.options.output),
                     "{}, and ONNX Runtime gives one output a run", reason)
        .with_hint("give one");
  if (std::optional<EngineFactory> split = split_engine(inference, spec)) return std::move(*split);
  if (inference.options.precision != Precision::fp32)
    throw UsageError(option("precision", name_of(inference.options.precision)),
                     "{}, and ONNX Runtime keeps the model's own types", reason)
        .with_hint("use fp32");
  const auto model = std::make_shared<OrtWindowModel>(spec);
  return {
      geometry_of(model->output()),
      [model, reason](Job& job, Index /*batch*/, Index /*total*/, const WorkEstimate& load) {
        if (!model->spec().lists_boxes)
          job.warn(message("{}; the windows run on ONNX Runtime", reason));
        if (model->output().offset != Triple{})
          job.warn(
              "the model's output is smaller than its window, and is taken to be the middle of it");
        return std::make_unique<OrtEngine>(job, *model, load);
      }};
}

}  // namespace tilewise
