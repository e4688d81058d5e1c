#pragma once

#include "backend/device.hpp"

namespace tilewise::cpu {

std::unique_ptr<Kernel> prepare_pool(Job& job, const GlobalPool& op, const Layer& layer);
std::unique_ptr<Kernel> prepare_pool(Job& job, const PlanePool& op, const Layer& layer);
std::unique_ptr<Kernel> prepare_pool(Job& job, const GlobalArgMax& op, const Layer& layer);

}  // namespace tilewise::cpu
