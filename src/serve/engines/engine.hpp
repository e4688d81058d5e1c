#pragma once

#include "model/onnx/signature.hpp"
#include "serve/models/infer_request.hpp"
#include "serve/models/server_context.hpp"

namespace tilewise::serve {

/// The seconds of a run.
struct Cost {
  double seconds(Index values) const { return fixed + per_value * static_cast<double>(values); }

  double fixed = 1e-4;
  double per_value = 1e-8;  ///< For each value of all inputs.
};

/// One model on one device. Its instances may call it at once.
class Engine {
 public:
  /// All referenced objects must outlive the engine.
  struct Spec {
    ServerContext& context;
    const std::filesystem::path& file;
    const std::string& name;
    const Signature& signature;
    std::string device;
    int threads;  ///< The threads of one instance.
    int instances;
  };

  virtual ~Engine() = default;

  virtual std::string_view name() const = 0;
  /// The inputs suit the signature, and are in its order.
  virtual void run(std::span<const TensorView> inputs, const std::stop_token& stop,
                   const TakeOutputs& take) = 0;
  /// The planner's cost for inputs like these, if it has one.
  virtual std::optional<Cost> predict(std::span<const TensorView> /*inputs*/) {
    return std::nullopt;
  }

  Cost cost;  ///< Set by `open_engine`.
};

/// Enough to load a model on either engine. `stored_bytes` are those of its files.
Index bytes_to_load(const std::filesystem::path& file, Index stored_bytes);

std::unique_ptr<Engine> ort_engine(const Engine::Spec& spec);
/// Our executor. This and its runs throw Unsupported for what it cannot do.
std::unique_ptr<Engine> executor_engine(const Engine::Spec& spec);
/// Opens one of those engines, or both, by what is faster.
std::unique_ptr<Engine> open_engine(const Engine::Spec& spec, EngineChoice choice);

Index values_of(std::span<const TensorView> tensors);
/// Whether they are the same, within the promise on accuracy.
bool agree(const TensorView& first, const TensorView& second);

}  // namespace tilewise::serve
