#pragma once

#include "backend/device.hpp"

// Every operation but convolution. Memory, not arithmetic, sets their speed.

namespace tilewise::cpu {

Method light_method(const Layer& layer, int threads);
std::unique_ptr<Kernel> prepare_light(Job& job, const Layer& layer);

}  // namespace tilewise::cpu
