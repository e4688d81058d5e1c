#pragma once

#include "backend/device.hpp"

namespace tilewise::cpu {

/// For a layer that is a `FilterGradient`.
std::vector<Method> filter_gradient_methods(const Layer& layer, int threads);
std::unique_ptr<Kernel> prepare_filter_gradient(Job& job, const Layer& layer, Algorithm algorithm);

}  // namespace tilewise::cpu
