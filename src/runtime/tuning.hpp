#pragma once

#include "pipeline/job.hpp"
#include "plan/planner.hpp"

namespace tilewise {

/// The key of a device's calibration in its TimingCache.
inline constexpr std::string_view kCalibrationKey = "algorithms";

/// Times the algorithms of a schedule's layers, on its strips, at each number of rows per call that
/// the `Policy` allows and that fits in `bytes`. Stores the timings that were not known, and
/// returns their number.
Index tune_layers(Job& job, Device& device, const Planner& planner, const Schedule& schedule,
                  Index bytes);

/// What `calibrate_algorithms` allocates at most.
inline constexpr Index kCalibrationBytes = 48 * kMiB;
/// Times each algorithm on a few layers, and stores its factor over the analytical model.
void calibrate_algorithms(Job& job, Device& device);
bool has_calibration(const Device& device);
/// Returns the FLOP/s of a 3 x 3 convolution of 64 channels, counted as if direct.
double device_rate(Job& job, Device& device);
/// Times the layer of `device_rate`. The result is only for comparison with other calls. It takes
/// as much memory as a calibration.
double slowness_now(Job& job, Device& device);

}  // namespace tilewise
