#pragma once

#include "backend/device.hpp"

namespace tilewise::cpu {

/// Runs work at once, on the job's threads and in the job's budget.
std::unique_ptr<Device> make_device(Job& job);

}  // namespace tilewise::cpu
