#pragma once

#include "backend/device.hpp"

namespace tilewise::cpu {

inline constexpr Algorithm kPlanar = "planar";

/// For convolutions with too few channels to fill a vector.
std::optional<Method> planar_method(const Convolution& op, int threads);
std::unique_ptr<Kernel> prepare_planar(Job& job, const Convolution& op);

}  // namespace tilewise::cpu
