#pragma once

#include <cmath>

#include "serve/models/config.hpp"
#include "serve/models/infer_request.hpp"
#include "serve/models/server_context.hpp"

namespace tilewise::serve {

class ExecutorModel;
class OrtModel;

/// A linear model of one batch's run time, in seconds.
struct Cost {
  double seconds(Index values) const { return fixed + per_value * static_cast<double>(values); }

  double fixed = 1e-4;
  double per_value = 1e-8;  ///< Seconds for each element of the inputs.
};

/// One model on one device. All that it refers to must outlive its users.
struct ModelSpec {
  ServerContext& context;
  const std::filesystem::path& file;
  const std::string& name;
  const Config& config;
  /// The ONNX file's inputs and outputs, before any config reshapes them.
  const Signature& signature;
  std::string device;
  int threads;  ///< The threads of one instance. Each instance runs one batch at a time.
  int instances;
};

/// Runs a model's batches on one of two engines: tilewise's own executor, or ONNX Runtime. Unless
/// `choice` names one, it times both as it loads, and keeps the faster. It keeps both if the model
/// has dynamic dimensions, as the executor must be planned for each input size. Thread-safe.
///
/// ONNX Runtime takes over only what the executor does not support, or has no memory for. Any other
/// error of the executor's is the error of the load, or of the run.
class EngineSelector {
 public:
  EngineSelector(ModelSpec spec, EngineChoice choice);
  EngineSelector(const EngineSelector&) = delete;
  ~EngineSelector();

  /// Returns the name of the engine that is preferred.
  std::string_view name() const { return prefers_executor() ? "tilewise" : "onnxruntime"; }
  Cost cost() const { return prefers_executor() ? executor_cost_ : ort_cost_; }
  /// The tensors are as clients see them, in the order of the config's `client_signature`.
  void run(std::span<const TensorView> inputs, const std::stop_token& stop,
           const TakeOutputs& take);

 private:
  bool prefers_executor() const { return executor_ && planning_seconds_ < HUGE_VAL; }
  void compare_with_executor(double ort_seconds_per_value);
  void run_on_either(std::span<const TensorView> inputs, const std::stop_token& stop,
                     const TakeOutputs& take);
  double add_ort_seconds(const Shape& size, double seconds);

  const ModelSpec spec_;
  std::unique_ptr<OrtModel> ort_;
  std::unique_ptr<ExecutorModel> executor_;
  Cost ort_cost_;
  Cost executor_cost_;
  // The time to plan the executor for a new input size. Infinite if ONNX Runtime is faster.
  double planning_seconds_ = 0;
  std::mutex mutex_;
  std::map<Shape, double> ort_seconds_;  // The time spent so far, by sample shape.
};

inline constexpr double kExactTolerance = 1e-4;

Index total_elements(std::span<const TensorView> tensors);
/// Whether two tensors match: integers and strings exactly, and floats to `tolerance` of the
/// largest magnitude (at least 1e-2 for 16-bit floats).
bool agree_within(const TensorView& first, const TensorView& second, double tolerance);
inline bool agree(const TensorView& first, const TensorView& second) {
  return agree_within(first, second, kExactTolerance);
}

}  // namespace tilewise::serve
