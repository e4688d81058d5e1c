#include "backend/device.hpp"

#include "backend/cpu/cpu_device.hpp"
#include "core/fail.hpp"
#include "core/job.hpp"

namespace tilewise {

std::unique_ptr<Device> open_device(Job& job) {
  const std::string& name = job.resources().device;
  if (name != "cpu") {
    fail(Fault::system, "--device {}: this build runs on the CPU only; use --device cpu", name);
  }
  return cpu::make_device(job);
}

}  // namespace tilewise
