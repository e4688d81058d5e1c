#pragma once

#include <vector>

#include "backend/common/phases.hpp"
#include "backend/cpu/conv/direct_microkernels.hpp"
#include "graph/ops/ops.hpp"
#include "pipeline/job.hpp"

namespace tilewise::cpu {

/// Divides a convolution's output channels into panels, for `direct_microkernels.hpp`.
struct Panels {
  explicit Panels(const Convolution& op);

  Index weight_floats() const {
    return rows * (narrow ? list.front().outs.size() : vectors * cpu.lanes);
  }
  Index weight_bytes() const { return weight_floats() * Index{sizeof(float)}; }
  /// Packs the panels' weights into the buffer that it returns. Their taps are ordered by phase.
  Buffer prepare(Job& job, const Convolution& op);

  direct::RegisterBlocking cpu = direct::register_blocking();
  Index ins;    ///< The input channels of one group.
  Index rows;   ///< The rows of each panel's weights.
  bool narrow;  ///< See `direct::multiply_narrow`.
  bool depthwise;
  Index vectors = 0;
  std::vector<direct::Panel> list;

 private:
  // Returns where each panel's weights begin, and then their end.
  std::vector<float*> starts_in(const Buffer& weights) const;
  void pack(const Job& job, const Convolution& op, std::span<float* const> starts) const;
};

/// Applies an activation that the microkernels leave out to these panels' channels.
void activate_runs(const direct::Batch& batch);

}  // namespace tilewise::cpu
