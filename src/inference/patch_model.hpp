#pragma once

#include "inference/inference.hpp"

namespace tilewise {

/// A model for inputs of one small size, which are whole in memory.
class PatchModel {
 public:
  /// Some patches, by their numbers from 0. Views are float32, in host memory, with dense rows, and
  /// in a patch's own coordinates.
  struct Patches {
    Index count = 0;
    /// Fills part of one of a patch's inputs. Threads call it at once.
    std::function<void(Index patch, size_t input, const View& out)> read;
    /// Takes part of one of a patch's outputs.
    std::function<void(Index patch, size_t output, const View& pixels)> take;
  };

  class Runner {
   public:
    virtual ~Runner() = default;

    // Adds the cost of so many patches to a report. Call this and the rest once the budget is
    // resolved.
    virtual PlanReport::Network& describe(Index patches, PlanReport& plan) = 0;
    virtual Index tune() { return 0; }
    virtual void start() = 0;
    virtual void run(const Patches& patches) = 0;
  };

  virtual ~PatchModel() = default;

  virtual OutputGeometry output_geometry() const = 0;
  /// Claims the runner's memory. The model must outlive it. Runs will have about `batch` patches,
  /// and a pixel of an input takes `load` to read.
  virtual std::unique_ptr<Runner> open(Job& job, Index batch, const WorkEstimate& load) const = 0;
};

/// The model runs on our executor if that supports it, and else on ONNX Runtime.
std::unique_ptr<PatchModel> patch_model(const Inference& inference, const Extent& extent);

}  // namespace tilewise
