#pragma once

#include "model/model_file.hpp"
#include "serve/engines/engine_selector.hpp"

namespace tilewise::serve {

class CompiledModel;

/// A CNN on tilewise's own inference engine, the executor. It is compiled for each sample shape at
/// that shape's first use, and the result stays in the server's cache until its memory is needed.
/// Thread-safe.
///
/// Every method throws Unsupported for what the executor cannot do, and a StatusError if the server
/// has no memory for it.
class ExecutorModel {
 public:
  /// The argument must outlive it.
  explicit ExecutorModel(const ModelSpec& spec);
  ExecutorModel(const ExecutorModel&) = delete;
  ~ExecutorModel();

  /// Once it is told to stop, it returns without calling `take`.
  void run(std::span<const TensorView> inputs, const std::stop_token& stop,
           const TakeOutputs& take) const;
  /// Returns the planner's cost for inputs like these.
  Cost predict(std::span<const TensorView> inputs) const;
  bool is_quantized() const;

 private:
  void with_compiled(std::span<const TensorView> inputs,
                     const std::function<void(CompiledModel&)>& use) const;

  const ModelSpec& spec_;
  Lease lease_;
  ModelFile model_;
};

}  // namespace tilewise::serve
