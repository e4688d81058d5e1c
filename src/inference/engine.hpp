#pragma once

#include "inference/inference.hpp"
#include "plan/explain.hpp"

namespace tilewise {

/// Runs a model on patches of one size, within a job's budget. There is one for tilewise's own
/// executor, and one for ONNX Runtime. Its constructor makes a `Claim` for its memory. Call the
/// methods only after `Budget::resolve`.
class Engine {
 public:
  /// Some patches, by their numbers from 0. Views are float32, in host memory, with contiguous
  /// rows, and in a patch's own coordinates.
  struct Patches {
    Index count = 0;
    /// Fills part of one of a patch's inputs. Threads call it at once.
    std::function<void(Index patch, size_t input, const View& out)> read;
    /// Takes part of one of a patch's outputs.
    std::function<void(Index patch, size_t output, const View& pixels)> take;
    /// Whether threads may call `take` at once, for different patches. If not, one thread calls it,
    /// patch by patch.
    bool takes_at_once = false;
  };

  virtual ~Engine() = default;

  /// Adds the cost of so many patches to a report, and returns their entry.
  virtual NetworkReport& describe(Index patches, PlanReport& plan) = 0;
  /// Times the layers, and returns how many timings are new.
  virtual Index tune() { return 0; }
  virtual void start() = 0;
  virtual void run(const Patches& patches) = 0;
};

/// What is known of a model, for patches of one size, before there is a job.
struct EngineFactory {
  OutputGeometry output;
  /// There will be about `total` patches, in runs of `batch`, and `load` is the work to read a
  /// pixel of an input. The factory must outlive the engine.
  std::function<std::unique_ptr<Engine>(Job&, Index batch, Index total, const WorkEstimate& load)>
      open;
};

/// Throws Unsupported if our executor cannot run the model.
EngineFactory executor_engine(const Inference& inference, const Extent& extent);
/// The same for a graph that was lowered from a part of the model. It gives each output whole.
EngineFactory executor_engine(const Inference& inference, const Extent& extent, Graph graph);
/// `reason` says why our executor cannot run the model. Of a detector, ONNX Runtime gets only the
/// nodes that our executor cannot run, and those after them.
EngineFactory ort_engine(const Inference& inference, const Extent& extent, const Message& reason);

}  // namespace tilewise
