#pragma once

#include "backend/device.hpp"

namespace tilewise::cpu {

enum class Direction { forward, backward };

/// The kernel of a resampling, or of its `Vjp`.
std::unique_ptr<Kernel> prepare_resample(const Job& job, const Resample& op, Direction direction);

}  // namespace tilewise::cpu
