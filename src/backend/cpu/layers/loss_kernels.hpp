#pragma once

#include "backend/device.hpp"

namespace tilewise::cpu {

std::unique_ptr<Kernel> prepare_loss(Job& job, const LossReduce& op, const Layer& layer);
std::unique_ptr<Kernel> prepare_loss(Job& job, const LossGradient& op, const Layer& layer);

}  // namespace tilewise::cpu
