#pragma once

#include <functional>
#include <string>
#include <utility>
#include <vector>

#include "core/box.hpp"
#include "core/effort.hpp"

namespace tilewise {

/// How a pass divides its threads. A side with none of its own takes turns with the layers.
struct Crew {
  int producers = 0;  ///< They decode and transform ahead of the layers.
  int layers = 1;
  int consumers = 0;     ///< They encode behind the layers.
  int loads_ahead = 0;   ///< The depth of the queue before the layers.
  int bands_behind = 0;  ///< The depth of the queue after them.
};

/// What a job will do, as far as that is known before a pixel is read.
struct Plan {
  struct Call {
    std::string algorithm;
    Index rows = 0;
  };
  struct Layer {
    std::string name;
    std::string operation;
    Index step = 0;           ///< In rows, or in planes.
    std::vector<Call> calls;  ///< What a step is divided into.
    Index ring_bytes = 0;
    Index prepared_bytes = 0;
    Index workspace_bytes = 0;
    double seconds = 0;
  };
  struct Pass {
    Index strips = 0;
    Extent strip{};  ///< The most of the input that one spans.
    Crew crew;
    double seconds = 0;
    std::vector<Layer> layers;
  };
  struct Network {
    int rank = 2;
    Extent receptive_field{};
    Index windows = 0;  ///< How many it runs on. 0: on the whole image.
    double recomputed_share = 0;
    Index kept_bytes = 0;
    std::string timings;       ///< "built-in", "calibrated" or "measured".
    std::vector<Pass> passes;  ///< None on ONNX Runtime.
  };

  Effort effort;  ///< All but the layers.
  double layer_seconds = 0;
  double product_seconds = 0;  ///< Of those, in matrix multiplication.
  double overlap_seconds = 0;  ///< Saved, as stages run side by side.
  double starved_seconds = 0;  ///< Lost, as networks have less memory than they could use.
  Index unused_bytes = 0;      ///< Granted, but never touched.
  Index unloaded_bytes = 0;    ///< Reserved for a model, and not yet taken.
  Index scratch_bytes = 0;
  std::vector<Network> networks;

  double seconds(const Rates& rates, int threads) const {
    return rates.toll(effort).seconds(threads) + layer_seconds - overlap_seconds;
  }
};

/// Where a job's stages state their work, as they are opened.
class Forecast {
 public:
  /// A stage whose work depends on its share of the budget. These are called once that is settled.
  struct Planned {
    std::function<void(Plan&)> describe;
    std::function<Index()> tune;  ///< Times its layers, and returns how many timings are new.
  };

  /// The work of going through a region once.
  void add(const Effort& effort) { open_ += effort; }
  /// Returns what the stages that `open` makes have added, for the caller to repeat or to `commit`.
  template <class Open>
  Effort apart(Open open) {
    const Effort outer = std::exchange(open_, {});
    open();
    return std::exchange(open_, outer);
  }
  /// Work that is done once, however often its result is read.
  void commit(const Effort& effort) { fixed_.effort += effort; }
  void add_scratch(Index bytes) { fixed_.scratch_bytes += bytes; }
  void add_unloaded(Index bytes) { fixed_.unloaded_bytes += bytes; }
  void add(Planned stage) { planned_.push_back(std::move(stage)); }

  const std::vector<Planned>& planned() const { return planned_; }
  Plan plan() const {
    Plan plan = fixed_;
    plan.effort += open_;
    for (const Planned& stage : planned_) stage.describe(plan);
    return plan;
  }

 private:
  Effort open_;
  Plan fixed_;
  std::vector<Planned> planned_;
};

}  // namespace tilewise
