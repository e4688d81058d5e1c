#pragma once

#include "backend/cpu/direct_stages.hpp"
#include "core/job.hpp"

namespace tilewise::cpu {

/// How a convolution's output channels fall into panels, for the loops of `direct_stages.hpp`.
struct Panels {
  explicit Panels(const Convolution& op, Precision precision = Precision::fp32);

  Index weight_floats() const { return rows * vectors * cpu.lanes; }
  Index weight_bytes() const { return weight_floats() * Index{sizeof(float)}; }
  /// Makes the panels' weights, which the result holds. Their taps follow the phases.
  Buffer prepare(Job& job, const Convolution& op);

  direct::Registers cpu = direct::registers();
  bool paired;  ///< A float's room holds two neighbouring rows, in bfloat16.
  Index ins;    ///< Of one group.
  Index rows;   ///< Of each panel's weights.
  bool lanewise;
  Index vectors = 0;
  std::vector<direct::Panel> list;
};

/// Applies an activation that the loops leave out to these panels' channels.
void activate_runs(const direct::Batch& batch);

}  // namespace tilewise::cpu
