#pragma once

#include "backend/device.hpp"

namespace tilewise::cpu {

std::unique_ptr<Kernel> prepare_vjp(const Job& job, const Vjp& op);

}  // namespace tilewise::cpu
