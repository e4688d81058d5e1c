#pragma once

#include "backend/device.hpp"

namespace tilewise::cuda {

int count_gpus();
GpuRequirements requirements_of(const Resources& resources, int number);
std::unique_ptr<Device> make_device(Job& job, int number);

}  // namespace tilewise::cuda
