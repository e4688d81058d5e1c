#pragma once

#include <cmath>

#include "serve/models/config.hpp"
#include "serve/models/infer_request.hpp"
#include "serve/models/server_context.hpp"

namespace tilewise::serve {

class ExecutorModel;
class OrtModel;

/// The seconds of a run.
struct Cost {
  double seconds(Index values) const { return fixed + per_value * static_cast<double>(values); }

  double fixed = 1e-4;
  double per_value = 1e-8;  ///< For each value of all inputs.
};

/// One model on one device. All that it refers to must outlive its users.
struct ModelSpec {
  ServerContext& context;
  const std::filesystem::path& file;
  const std::string& name;
  const Config& config;
  const Signature& signature;  ///< The model's own.
  std::string device;
  int threads;  ///< The threads of one instance.
  int instances;
};

/// Runs a model's batches on our executor or on ONNX Runtime. Unless the choice is made for it, it
/// times both as it loads, and keeps the faster. It keeps both if the model has dynamic dimensions,
/// as the executor must be planned for each size. Thread-safe.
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
  double planning_seconds_ = 0;  // For a new size on the executor. Infinite if that is slower.
  std::mutex mutex_;
  std::map<Shape, double> ort_seconds_;  // What each size of sample has cost so far.
};

Index total_elements(std::span<const TensorView> tensors);
/// Whether two tensors are the same, within the promise on accuracy.
bool agree(const TensorView& first, const TensorView& second);

}  // namespace tilewise::serve
