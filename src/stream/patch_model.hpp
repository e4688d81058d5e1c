#pragma once

#include "stream/inference.hpp"

namespace tilewise {

/// A model for inputs of one small size, which are whole in memory.
class PatchModel {
 public:
  class Runner {
   public:
    virtual ~Runner() = default;

    /// Called once the budget is settled.
    virtual void start() = 0;
    /// How many calls may run at once.
    virtual int lanes() const = 0;
    /// The views are float32, in host memory, and begin at the origin.
    virtual void run(std::span<const View> inputs, const View& out, int lane) = 0;
  };

  virtual ~PatchModel() = default;

  virtual Footprint footprint() const = 0;
  /// Claims the runner's memory. The model must outlive it.
  virtual std::unique_ptr<Runner> open(Job& job) const = 0;
};

/// On our executor if that can run the model, else on ONNX Runtime.
std::unique_ptr<PatchModel> patch_model(const Inference& inference, const Extent& extent);

}  // namespace tilewise
