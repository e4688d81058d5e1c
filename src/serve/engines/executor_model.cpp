// The executor computes with pixels, whose channels are last. A request's tensors are read as such,
// and the results are gathered back into the axes that the model gives them.

#include "serve/engines/executor_model.hpp"

#include "graph/passes.hpp"
#include "inference/arrays.hpp"
#include "inference/executor_engine.hpp"
#include "model/lower.hpp"
#include "model/onnx/read.hpp"
#include "pipeline/run.hpp"

namespace tilewise::serve {
namespace {

// A batch of more values than this is no faster.
constexpr Index kMostValuesInBatch = Index{1} << 21;

void check_is_cnn(const Signature& signature) {
  const size_t axes = signature.inputs.front().shape.size();
  const auto is_image = [&](const Signature::TensorSpec& port) {
    return port.type == DType::f32 && port.shape.size() == axes && (axes == 4 || axes == 5);
  };
  const auto is_result = [](const Signature::TensorSpec& port) {
    return port.type == DType::f32 || port.type == DType::i64;
  };
  if (!std::ranges::all_of(signature.inputs, is_image) ||
      !std::ranges::all_of(signature.outputs, is_result))
    throw Unsupported("it does not take images or volumes of float32, and give numbers");
}

bool has_channels_last(const ModelFile& model, size_t input, const Shape& shape) try {
  return check_input(model, input, static_cast<int>(shape.size()) - 2,
                     static_cast<int>(std::min(shape.back(), kMaxChannels)));
} catch (const Error&) {
  return false;
}

// Leases half of what is free, so that the next model gets some too, but at least `least`.
Lease lease_half(MemoryPool& pool, Index least) {
  return Lease(pool, std::max({(pool.limit() - pool.used()) / 2, least, Index{1}}));
}

}  // namespace

// A CNN that is planned and prepared for samples of one size, with the memory for that.
class CompiledModel final : public ModelCache::Item {
 public:
  CompiledModel(const ModelSpec& spec, const ModelFile& model, std::span<const TensorView> like)
      : spec_(spec) {
    const int rank = static_cast<int>(like.front().shape.size()) - 2;
    for (size_t i = 0; i < like.size(); ++i) {
      const Shape& shape = like[i].shape;
      const bool last = channels_last_.emplace_back(has_channels_last(model, i, shape));
      const auto sides = std::span(shape).subspan(last ? 1 : 2, rank);
      if (i == 0) std::ranges::copy(sides, extent_.end() - rank);
      const Index channels = last ? shape.back() : shape[1];
      if (!std::ranges::equal(sides, std::span(extent_).last(rank)) || channels > kMaxChannels)
        throw Unsupported("its inputs are not images of one size");
      channels_.push_back(static_cast<int>(channels));
    }
    try {
      graph_ = fuse(lower(model, rank, extent_, channels_));
    } catch (const Error& error) {  // What the lowering refuses may still be valid ONNX.
      if (error.kind() != ErrorKind::input) throw;
      throw Unsupported(error.parts());
    }
    if (graph_.nodes.front().extent != extent_)
      throw Unsupported("it cannot take the shape {}", format_shape(like.front().shape));
    if (std::ranges::any_of(graph_.output_axes, &std::vector<Dim>::empty))
      throw Unsupported("an output has no axes");

    const Index values = total_elements(like) / like.front().shape.front();
    plan_within_pools(model, std::clamp<Index>(kMostValuesInBatch / values, 1, kMaxStepRows));
    const auto [alone, each] = engine_->predicted_seconds();
    cost = {std::max(alone - each, 0.0), each / static_cast<double>(values)};
    planned_->work();
  }

  void run(std::span<const TensorView> inputs, const std::stop_token& stop,
           const TakeOutputs& take) try {
    const Index samples = inputs.front().shape.front();
    Lease lease(spec_.context.memory);
    std::vector<std::vector<float>> pixels;
    for (size_t i = 0; i < graph_.outputs.size(); ++i) {
      const Graph::Node& node = graph_.nodes[graph_.outputs[i]];
      const Index count = samples * volume(node.extent) * node.channels;
      lease.add(count * (Index{sizeof(float)} + size_of(spec_.signature.outputs[i].type)));
      pixels.emplace_back(count);
    }
    stop_ = stop;
    engine_->run({samples,
                  [&](Index sample, size_t input, const View& out) {
                    read(inputs[input], input, sample, out);
                  },
                  [&](Index sample, size_t output, const View& part) {
                    copy_pixels(part, output_in(pixels[output].data(), output, sample));
                  }});
    std::vector<AnyTensor> tensors(pixels.size());
    std::vector<TensorView> views(pixels.size());
    for (size_t i = 0; i < pixels.size(); ++i)
      views[i] = (tensors[i] = to_model_axes(i, pixels[i], samples)).view();
    take(views);
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::cancelled) throw;
  }

  Cost cost;

 private:
  struct StridedAxis {
    Index count;
    Index stride;
  };

  template <class T>
  static T* gather(const float* from, std::span<const StridedAxis> strides, T* to) {
    const auto [count, stride] = strides.front();
    if (strides.size() == 1) {
      for (Index i = 0; i < count; ++i) to[i] = static_cast<T>(from[i * stride]);
      return to + count;
    }
    for (Index i = 0; i < count; ++i) to = gather(from + i * stride, strides.subspan(1), to);
    return to;
  }

  // If the first leases are too small, it asks for what the job needs with all of its threads.
  void plan_within_pools(const ModelFile& model, Index batch) {
    ServerContext& context = spec_.context;
    const auto gpu = context.gpus.find(spec_.device);
    Resources resources = context.resources;
    resources.device = spec_.device;
    resources.threads = spec_.threads;
    resources.cancelled = [this] { return stop_.stop_requested(); };
    MemoryLimit least = {0, 0};
    const auto plan = [&](Job& job) {
      JobBody body = open_engine(job, model, batch);
      if (job.threads() == spec_.threads && !job.low_memory())
        least = {job.device_budget() != nullptr ? job.device_budget()->min_bytes() : 0,
                 job.budget().min_bytes()};
      return body;
    };
    while (!planned_) {
      on_host_.shrink_to(0);
      on_gpu_.shrink_to(0);
      on_host_ = lease_half(context.memory, least.host_bytes);
      if (gpu != context.gpus.end()) on_gpu_ = lease_half(gpu->second, least.bytes);
      resources.memory = on_host_.bytes();
      resources.device_memory = on_gpu_.bytes();
      try {
        planned_.emplace(resources, ResourceGrant::Lifetime::long_lived, plan);
      } catch (const Error& error) {
        const bool is_short = least.host_bytes > on_host_.bytes() || least.bytes > on_gpu_.bytes();
        if (error.kind() != ErrorKind::budget || !is_short) throw;
      }
    }
    on_host_.shrink_to(planned_->job().budget().committed());
    if (const Budget* device = planned_->job().device_budget())
      on_gpu_.shrink_to(device->committed());
  }

  JobBody open_engine(Job& job, const ModelFile& model, Index batch) {
    // The server has already counted its threads, its code and the model's own parameters.
    job.budget().reserve(-job.budget().reserved() - model.parameter_bytes());
    job.budget().set_pooling(true);
    reserve_model(job, model, graph_);
    ExecutorEngine::Config config = {
        .extent = extent_, .batch = batch, .precision = spec_.context.options.precision};
    // Computing weights from the model's own may take one more copy for a moment.
    for (const Graph::Node& node : graph_.nodes) {
      if (const auto* op = node.as<Convolution>(); op != nullptr && !op->weights.is_loaded())
        config.min_host_bytes = std::max(config.min_host_bytes, op->weights.bytes());
    }
    for (const int output : graph_.outputs)
      config.regions.push_back(Box::of(graph_.nodes[output].extent));
    const auto engine = std::make_shared<ExecutorEngine>(job, graph_, config);
    engine_ = engine.get();
    return [engine] { engine->start(); };
  }

  void read(const TensorView& input, size_t number, Index sample, const View& out) const {
    const int channels = channels_[number];
    char* first =
        const_cast<char*>(input.bytes.data()) + sample * volume(extent_) * channels * sizeof(float);
    if (channels_last_[number])
      return copy_pixels(View::dense(first, DType::f32, channels, Box::of(extent_)), out);
    const View planes = View::dense(first, DType::f32, 1, Box::of(extent_), channels);
    for (int c = 0; c < channels; ++c) copy_pixels(planes.sample(c), out.channel_range(c, 1));
  }

  View output_in(float* values, size_t output, Index sample) const {
    const Graph::Node& node = graph_.nodes[graph_.outputs[output]];
    return View::dense(values + sample * volume(node.extent) * node.channels, DType::f32,
                       node.channels, Box::of(node.extent));
  }

  AnyTensor to_model_axes(size_t output, const std::vector<float>& values, Index samples) const {
    const Graph::Node& node = graph_.nodes[graph_.outputs[output]];
    const Index row = node.extent[kX] * node.channels;
    const Index axis_strides[] = {node.extent[kY] * row, row, node.channels, 1,
                                  0};  // By SubAxis::along.
    AnyTensor tensor = {{spec_.signature.outputs[output].type}};
    std::vector<StridedAxis> strides = {{1, 0}};
    for (const Dim& side : graph_.output_axes[output]) {
      tensor.shape.push_back(1);
      for (const SubAxis& factor : side) {
        tensor.shape.back() *= factor.count;
        if (factor.count > 1)
          strides.push_back({factor.count, factor.stride * axis_strides[factor.along]});
      }
    }
    const Index count = tensor.count();
    tensor.shape.front() *= samples;
    tensor.bytes.resize(tensor.count() * size_of(tensor.type));
    constexpr Index kValuesWorthThreads = Index{1} << 16;
    parallel_for(tensor.count() > kValuesWorthThreads ? spec_.threads : 1, samples,
                 [&](Index n, int) {
                   with_tensor_type(tensor.type, [&]<class T>(T) {
                     gather(values.data() + n * std::ssize(values) / samples, strides,
                            reinterpret_cast<T*>(tensor.bytes.data()) + n * count);
                   });
                 });
    return tensor;
  }

  const ModelSpec& spec_;
  Extent extent_{1, 1, 1};
  std::vector<int> channels_;
  std::vector<bool> channels_last_;
  Graph graph_;
  std::stop_token stop_;
  Lease on_host_;
  Lease on_gpu_;
  std::optional<PlannedJob> planned_;
  ExecutorEngine* engine_ = nullptr;  // The planned job owns it.
};

ExecutorModel::ExecutorModel(const ModelSpec& spec) : spec_(spec) {
  check_is_cnn(spec.signature);
  lease_ = Lease(spec.context.memory, spec.signature.nodes * kOrtBytesPerNode);
  model_ = read_onnx(spec.file);
  model_.name = spec.name;
  if (!model_.unsupported.empty()) throw Unsupported("{}", model_.unsupported);
  lease_.add(model_.parameter_bytes());
  model_.load_parameters();  // The file may be overwritten while this version answers.
  lease_.shrink_to(model_.parameter_bytes());
}

bool ExecutorModel::is_quantized() const {
  return std::ranges::count(model_.nodes, "QuantizeLinear", &ModelFile::Node::type) > 0;
}

ExecutorModel::~ExecutorModel() { spec_.context.sessions.drop_all_of(this); }

void ExecutorModel::run(std::span<const TensorView> inputs, const std::stop_token& stop,
                        const TakeOutputs& take) const {
  with_compiled(inputs, [&](CompiledModel& compiled) { compiled.run(inputs, stop, take); });
}

Cost ExecutorModel::predict(std::span<const TensorView> inputs) const {
  Cost cost;
  with_compiled(inputs, [&](const CompiledModel& compiled) { cost = compiled.cost; });
  return cost;
}

void ExecutorModel::with_compiled(std::span<const TensorView> inputs,
                                  const std::function<void(CompiledModel&)>& use) const {
  std::string key;
  for (const TensorView& input : inputs) {
    if (input.count() == 0 || input.shape.front() != inputs.front().shape.front())
      throw Unsupported("its inputs are empty, or differ in their first dimension");
    key += join(std::span(input.shape).subspan(1)) + ";";
  }
  spec_.context.sessions.with(
      this, key, [&] { return std::make_unique<CompiledModel>(spec_, model_, inputs); },
      [&](ModelCache::Item& item) { use(static_cast<CompiledModel&>(item)); });
}

}  // namespace tilewise::serve
