#pragma once

#include "cost/work.hpp"
#include "plan/schedule.hpp"

namespace tilewise {

inline constexpr Index kUnlimited = Index{1} << 60;

/// The most rows of a step on the host. A GPU needs longer steps, for a launch to last 100 µs.
inline constexpr Index kMaxStepRows = 64;
inline constexpr Index kMaxGpuStepRows = 512;

/// The memory for a schedule.
struct MemoryLimit {
  Index bytes = kUnlimited;       ///< All memory on the schedule's device.
  Index host_bytes = kUnlimited;  ///< Host memory, where the host is not its device.
};

struct PlanRequest {
  bool is_on_host() const { return !device_seconds_per_byte; }
  /// The threads that run kernels.
  int workers() const { return is_on_host() ? threads : 1; }
  Index max_step_rows() const { return is_on_host() ? kMaxStepRows : kMaxGpuStepRows; }
  // Returns the time to move one byte of the device's memory.
  double seconds_to_move() const {
    return device_seconds_per_byte.value_or(rates[WorkKind::main_memory] / threads);
  }
  double seconds_to_map() const {
    constexpr double kGpuSecondsPerByte = 2e-12;  // To allocate it and to free it.
    if (!maps_memory) return 0;
    return setup_share *
           (is_on_host() ? rates[WorkKind::fresh_memory] / threads : kGpuSecondsPerByte);
  }

  OutputRequest wanted;
  Extent alignment{1, 1, 1};  ///< Strips of the outputs start at multiples of this.
  /// The caller buffers this many output rows of a strip, at `band_pixel_bytes` for each pixel.
  Index band_rows = 0;
  Index band_pixel_bytes = 0;
  Index max_strip_width = kUnlimited;  ///< In the input's pixels.
  Index scratch_bytes = 0;             ///< The room on disk for checkpointed tensors.

  Precision precision = Precision::fp32;
  Policy policy = Policy::power_of_two;
  Index workspace_limit = kUnlimited;
  /// If set, every task takes this many rows a step. With `kUnlimited`, every ring buffer holds its
  /// whole tensor, and layers run one after another.
  std::optional<Index> step_rows;
  bool allows_groups = true;
  /// Says which algorithms may be used. Each layer's first is always allowed. Unset, all are.
  std::function<bool(const AlgorithmInfo&)> allows;

  int threads = 1;
  Rates rates;
  std::optional<double> device_seconds_per_byte;  ///< The planner asks its device for this.
  WorkEstimate load;                              ///< The work to read one pixel of an input.
  TimeCost emit;               ///< What the caller spends on one pixel of an output.
  TimingCache::Table factors;  ///< Each algorithm's calibrated time, over the analytical one.
  std::optional<TimingCache> timings;  ///< The measured timings of the device's layers.

  /// The planner's own memory for the candidates that it has costed. Past this, it costs them
  /// again.
  Index search_bytes = kUnlimited;
  std::function<void()> check_cancelled = [] {};
  bool maps_memory = true;  ///< False if it reuses the memory of an earlier run.
  /// The share of the time to map memory and prepare weights that counts. It is below 1 if later
  /// runs will reuse them.
  double setup_share = 1;
};

}  // namespace tilewise
