#pragma once

#include "backend/device.hpp"

namespace tilewise::cpu {

std::unique_ptr<Kernel> prepare_pullback(const Job& job, const Pullback& op);

}  // namespace tilewise::cpu
