#pragma once

#include "inference/engine.hpp"
#include "inference/window_grid.hpp"

namespace tilewise {

/// Returns the window that the options state. Fails if it, or their overlap, is out of range.
Extent window_of(const InferOptions& options, int rank);
/// Takes our executor if it can run the model, and else ONNX Runtime.
EngineFactory choose_engine(const Inference& inference, const Extent& window);

/// Reads windows, and runs the model on them, with their flips if the options ask for those.
class WindowRunner {
 public:
  /// Claims the memory for the windows that cover `region` of the result.
  WindowRunner(Job& job, const Inference& inference, const EngineFactory& factory,
               const WindowGrid& windows, const Box& region);

  /// Adds the running of so many windows to a plan.
  void describe(Index windows, PlanReport& plan);
  Index tune() { return engine_->tune(); }
  void start();
  std::optional<Mask> mask() const { return inputs_.mask(); }
  const InferenceInputs& inputs() const { return inputs_; }

  /// Takes part of the output of the window of some number, in the output's own coordinates. With
  /// flips, each part comes once for each.
  using Use = std::function<void(const Point& number, const View& pixels)>;
  /// Runs each of these windows that holds tissue, and tells the share of those that are done.
  /// With `uses_at_once`, threads may call both functions at once, for different windows.
  void run(const Box& numbers, const Use& use, const std::function<void(double)>& on_progress,
           bool uses_at_once = false);

 private:
  void read(const Point& number, int flip, size_t input, const View& out) const;

  const Inference& inference_;
  const WindowGrid& windows_;
  int flips_;
  InferenceInputs inputs_;
  std::unique_ptr<Engine> engine_;
  std::optional<ResampledMask> tissue_;
};

}  // namespace tilewise
