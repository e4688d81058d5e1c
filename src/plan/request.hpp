#pragma once

#include "core/effort.hpp"
#include "plan/schedule.hpp"

namespace tilewise {

inline constexpr Index kEndless = Index{1} << 60;

/// The memory for a schedule.
struct Grant {
  Index bytes = kEndless;       ///< For all of it, on its device.
  Index host_bytes = kEndless;  ///< For its part on the host, where that is not its device.
};

struct PlanRequest {
  bool is_on_host() const { return !device_seconds_per_byte; }
  // For one of the device's bytes.
  double seconds_to_move() const {
    return device_seconds_per_byte.value_or(rates[Rate::main_memory] / threads);
  }
  double seconds_to_map() const {
    return is_on_host() && maps_memory ? rates[Rate::fresh_memory] / threads : 0;
  }

  Goal goal;
  Extent grain{1, 1, 1};  ///< Strips of the outputs start at multiples of this.
  /// The caller holds a band of this many rows of a strip, and of so many bytes for each pixel.
  Index band_rows = 0;
  Index band_pixel_bytes = 0;
  Index widest_strip = kEndless;  ///< In the input's pixels.
  Index scratch_bytes = 0;        ///< What kept tensors may take on disk.

  Precision precision = Precision::fp32;
  Policy policy = Policy::power_of_two;
  Index workspace_limit = kEndless;
  /// If set, every task takes this many rows a step. With `kEndless`, every ring holds its whole
  /// tensor, and layers run one after another.
  std::optional<Index> step_rows;
  /// Which methods may be used, beside each layer's first. Unset: all.
  std::function<bool(const Method&)> admits;

  int threads = 1;
  Rates rates;
  std::optional<double> device_seconds_per_byte;  ///< The planner asks its device for this.
  Effort load;                                    ///< To read one pixel of an input.
  Toll emit;               ///< What the caller spends on one pixel of an output.
  Timings::Table factors;  ///< Each algorithm's time over the analytical model's, by calibration.
  std::optional<Timings> timings;  ///< Those of the device's layers.

  std::function<void()> check_cancelled = [] {};
  bool maps_memory = true;  ///< Or it has that of an earlier run.
};

}  // namespace tilewise
