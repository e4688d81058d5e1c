#pragma once

#include "cost/estimate.hpp"
#include "plan/planner.hpp"

namespace tilewise {

/// How a network will run. It is one of the details of a PlanReport.
struct NetworkReport {
  struct Call {
    std::string algorithm;
    Index rows = 0;
  };
  struct Layer {
    std::string name;
    std::string operation;
    int group = 0;   ///< Its group of fused layers, from 1 in each pass, or 0 if it has none.
    Index step = 0;  ///< The rows, or planes of a volume, that it computes at a time.
    std::vector<Call> calls;  ///< The kernel calls that a step is divided into.
    Index ring_bytes = 0;
    Index prepared_bytes = 0;
    Index workspace_bytes = 0;
    double seconds = 0;
  };
  struct Pass {
    Index strips = 0;
    Extent strip{};  ///< The largest part of the input that a strip spans.
    ThreadSplit thread_split;
    double seconds = 0;
    std::vector<Layer> layers;
  };

  int rank = 2;  ///< The number of spatial axes.
  Extent receptive_field{};
  Index windows = 0;  ///< The number of sliding windows, or 0 for the whole image at once.
  int streams = 1;    ///< How many windows run at once. Above 1, each has one thread.
  double recomputed_share = 0;
  Index checkpoint_bytes = 0;
  std::string timings;       ///< "built-in", "calibrated" or "measured".
  std::vector<Pass> passes;  ///< Empty on ONNX Runtime.
};

/// Adds a schedule to a job's report, to be run `times` times. Returns its entry.
NetworkReport& explain(const Planner& planner, const Schedule& schedule, double times,
                       PlanReport& plan);

inline NetworkReport& add_network(PlanReport& plan, NetworkReport network) {
  return std::any_cast<NetworkReport&>(plan.details.emplace_back(std::move(network)));
}
std::vector<NetworkReport> networks_of(const PlanReport& plan);

/// Returns a schedule's arithmetic, relative to that of the same passes in one strip each.
double recompute_factor_of(const Schedule& schedule);

}  // namespace tilewise
