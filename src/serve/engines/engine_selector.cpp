#include "serve/engines/engine_selector.hpp"

#include <random>

#include "backend/device.hpp"
#include "base/stopwatch.hpp"
#include "serve/engines/executor_model.hpp"
#include "serve/engines/ort_model.hpp"

namespace tilewise::serve {
namespace {

// Inputs of a usual size, to time a model on.
class Probe {
 public:
  Probe(const ModelSpec& spec, Index batch) : lease_(spec.context.memory) {
    std::minstd_rand random;
    for (const Signature::TensorSpec& port : spec.signature.inputs) {
      AnyTensor& tensor = tensors_.emplace_back(AnyTensor{{port.type, port.shape}});
      constexpr Index kImageSide = 224;
      constexpr Index kOtherSide = 32;
      if (!port.shape.empty() && port.shape.front() < 0) tensor.shape.front() = batch;
      std::ranges::replace(tensor.shape, -1, port.shape.size() == 4 ? kImageSide : kOtherSide);
      // A string is empty, and takes only its length.
      const Index each = port.type == DType::text ? Index{sizeof(uint32_t)} : size_of(port.type);
      lease_.add(checked_count(tensor.shape) * each);
      for (Index i = tensor.count(); i > 0 && port.type == DType::f32; --i)
        append_value(tensor.bytes, std::uniform_real_distribution<float>()(random));
      // Integers are 1, as a model may divide by them.
      for (Index i = tensor.count(); i > 0 && port.type == DType::i64; --i)
        append_value(tensor.bytes, int64_t{1});
      tensor.bytes.resize(tensor.count() * each);
    }
    std::ranges::transform(tensors_, std::back_inserter(inputs), &AnyTensor::view);
  }

  // Returns the least time of a few runs, or that of one if it is long.
  double seconds_on(const auto& model) const {
    constexpr double kEnough = 0.3;
    constexpr int kMostRuns = 4;
    double least = HUGE_VAL;
    const Stopwatch all;
    for (int i = 0; i < kMostRuns && all.seconds() < kEnough; ++i) {
      const Stopwatch watch;
      model.run(inputs, {}, [](auto) {});
      least = std::min(least, watch.seconds());
    }
    return least;
  }

  std::vector<TensorView> inputs;

 private:
  Lease lease_;
  std::vector<AnyTensor> tensors_;
};

struct Timing {
  Cost cost;
  double seconds_per_value = HUGE_VAL;  // In a batch.
  double seconds_to_set_up = 0;
};

// Times one sample and a batch. The executor's cost is the planner's, and not the measured one.
template <class Model>
Timing time_model(const ModelSpec& spec, const Model& model) {
  constexpr double kSecondsOfABatch = 0.05;
  constexpr double kLargestBatch = 32;
  const Probe one(spec, 1);
  const Stopwatch watch;
  std::optional<Cost> planned;
  if constexpr (std::same_as<Model, ExecutorModel>) planned = model.predict(one.inputs);
  const double setting_up = watch.seconds();
  const double alone = one.seconds_on(model);
  const Probe many(
      spec, static_cast<Index>(std::clamp(kSecondsOfABatch / alone + 1, 1.0, kLargestBatch)));
  const auto values = static_cast<double>(total_elements(one.inputs));
  const auto more = static_cast<double>(total_elements(many.inputs)) - values;
  const double together = more > 0 ? many.seconds_on(model) : alone;
  const double per_value = together / (values + more);
  // Noise could make a batch seem free, or dearer than its parts.
  const double added =
      more > 0 ? std::clamp((together - alone) / more, per_value / 4, per_value) : per_value;
  return {planned.value_or(Cost{std::max(alone - added * values, 0.0), added}), per_value,
          setting_up};
}

// Calls `act`, and returns false if the model refuses its inputs or there is no memory for them.
// Faults of the system or of tilewise are thrown on.
template <class Act>
bool unless_refused(Act act) try {
  act();
  return true;
} catch (const StatusError& error) {
  if (error.status != Status::unavailable) throw;
  return false;
} catch (const Error& error) {
  if (error.kind() == ErrorKind::system || error.kind() == ErrorKind::internal) throw;
  return false;
}

// A model may well refuse the probe, and take real inputs.
Timing time_or_guess(const ModelSpec& spec, const auto& model) {
  Timing timing;
  unless_refused([&] { timing = time_model(spec, model); });
  return timing;
}

bool engines_agree(const ModelSpec& spec, const OrtModel& ort, const ExecutorModel& executor) {
  // This looks for a wrong lowering, and so leaves room for the rounding that was asked for.
  const Precision precision = spec.context.options.precision;
  const double tolerance = precision == Precision::fp32   ? kExactTolerance
                           : precision == Precision::bf16 ? 0.2
                                                          : 0.02;
  const Probe probe(spec, 2);
  bool same = false;
  ort.run(probe.inputs, {}, [&](std::span<const TensorView> expected) {
    executor.run(probe.inputs, {}, [&](std::span<const TensorView> actual) {
      // A label may differ where two scores nearly tie.
      same = std::ranges::equal(expected, actual, [&](const TensorView& a, const TensorView& b) {
        return a.type == DType::i64 ? a.shape == b.shape : agree_within(a, b, tolerance);
      });
    });
  });
  return same;
}

}  // namespace

EngineSelector::EngineSelector(ModelSpec spec, EngineChoice choice) : spec_(std::move(spec)) {
  if (choice == EngineChoice::tilewise) {
    executor_ = std::make_unique<ExecutorModel>(spec_);
    executor_cost_ = time_or_guess(spec_, *executor_).cost;
    return;
  }
  ort_ = std::make_unique<OrtModel>(spec_);
  const Timing timing = time_or_guess(spec_, *ort_);
  ort_cost_ = timing.cost;
  if (choice == EngineChoice::fastest &&
      !unless_refused([&] { compare_with_executor(timing.seconds_per_value); }))
    executor_.reset();
  if (gpu_number(spec_.device) && !prefers_executor() && !ort::supports_cuda())
    spec_.context.warn(
        text("{}: this ONNX Runtime has no CUDA provider, so it runs on the CPU", spec_.name));
}

EngineSelector::~EngineSelector() = default;

// Loads the model on the executor too, and drops the engine that is of no use.
void EngineSelector::compare_with_executor(double ort_seconds_per_value) {
  executor_ = std::make_unique<ExecutorModel>(spec_);
  // The engines round a few values to different steps, so a client would see which one answered.
  if (executor_->is_quantized()) return executor_.reset();
  const Timing timing = time_model(spec_, *executor_);
  executor_cost_ = timing.cost;
  const bool ort_lacks_gpu = gpu_number(spec_.device) && !ort::supports_cuda();
  const bool is_faster = timing.seconds_per_value <= ort_seconds_per_value || ort_lacks_gpu;
  const bool is_dynamic = std::ranges::any_of(spec_.signature.inputs, [](const auto& port) {
    return std::count(port.shape.begin() + 1, port.shape.end(), -1) > 0;
  });
  if (!is_faster && !is_dynamic) return executor_.reset();
  if (!engines_agree(spec_, *ort_, *executor_)) {
    spec_.context.warn(
        text("{}: tilewise's executor and ONNX Runtime give different results, so it runs on ONNX "
             "Runtime",
             spec_.name));
    return executor_.reset();
  }
  if (!is_dynamic) return ort_.reset();
  planning_seconds_ = ort_lacks_gpu ? 0 : is_faster ? timing.seconds_to_set_up : HUGE_VAL;
}

void EngineSelector::run(std::span<const TensorView> inputs, const std::stop_token& stop,
                         const TakeOutputs& take) {
  const std::vector<TensorView> given = spec_.config.to_model(inputs, spec_.signature);
  const TakeOutputs pass_on = [&](std::span<const TensorView> outputs) {
    take(spec_.config.to_client(outputs, spec_.signature));
  };
  if (!executor_) return ort_->run(given, stop, pass_on);
  if (!ort_) return executor_->run(given, stop, pass_on);
  run_on_either(given, stop, pass_on);
}

// A size stays on ONNX Runtime until that has taken as long as setting up the executor would, or
// until it does not fit there.
void EngineSelector::run_on_either(std::span<const TensorView> inputs, const std::stop_token& stop,
                                   const TakeOutputs& take) {
  const Shape size(inputs.front().shape.begin() + 1, inputs.front().shape.end());
  const auto try_executor = [&] {
    try {
      executor_->run(inputs, stop, take);
      return true;
    } catch (const Unsupported&) {
      add_ort_seconds(size, -HUGE_VAL);  // The size is never due again.
    } catch (const StatusError& error) {
      if (error.status != Status::unavailable) throw;
    }
    return false;
  };
  const Index values = total_elements(inputs);
  const bool is_due =
      values > 0 && add_ort_seconds(size, ort_cost_.seconds(values)) >= planning_seconds_;
  if (is_due && try_executor()) return;
  try {
    ort_->run(inputs, stop, take);
  } catch (const Error& error) {  // The executor needs far less memory.
    if (error.kind() != ErrorKind::budget || is_due || !try_executor()) throw;
  }
}

double EngineSelector::add_ort_seconds(const Shape& size, double seconds) {
  constexpr size_t kMostSizes = 1024;
  const std::lock_guard lock(mutex_);
  if (ort_seconds_.size() > kMostSizes) ort_seconds_.clear();
  return ort_seconds_[size] += seconds;
}

Index total_elements(std::span<const TensorView> tensors) {
  Index values = 0;
  for (const TensorView& tensor : tensors) values += tensor.count();
  return values;
}

bool agree_within(const TensorView& first, const TensorView& second, double tolerance) {
  if (first.type != second.type || first.shape != second.shape) return false;
  if (first.bytes == second.bytes || first.type == DType::text) return first.bytes == second.bytes;
  return with_tensor_type(first.type, [&]<class T>(T) {
    const double share =
        std::is_integral_v<T> ? 0 : std::max(sizeof(T) < sizeof(float) ? 1e-2 : 0, tolerance);
    double largest = 0;
    for (const T value : values_in<T>(first.bytes)) {
      if (const auto real = static_cast<double>(value); std::isfinite(real))
        largest = std::max(largest, std::abs(real));
    }
    return std::ranges::equal(
        values_in<T>(first.bytes), values_in<T>(second.bytes), [&](double a, double b) {
          return std::isfinite(a) ? std::abs(a - b) <= share * largest : !std::isfinite(b);
        });
  });
}

}  // namespace tilewise::serve
