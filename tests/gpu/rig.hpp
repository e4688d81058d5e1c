#pragma once

#include <dlfcn.h>
#include <gtest/gtest.h>

#include "../unit/support.hpp"
#include "backend/device.hpp"
#include "simulator/probe.hpp"

// These tests run on a GPU or on the simulator, and hold its results to the CPU's.

namespace tilewise {

/// Null on a real GPU.
inline SimulatorProbe* simulator() {
  void* driver = dlopen("libcuda.so.1", RTLD_LAZY);
  void* function = driver != nullptr ? dlsym(driver, "simulator_probe") : nullptr;
  return function != nullptr ? reinterpret_cast<SimulatorProbe* (*)()>(function)() : nullptr;
}

inline Resources on(const std::string& device) {
  return {.memory = kGiB, .threads = 3, .device = device};
}

struct Rig {
  Job job{on("cuda")};
  std::unique_ptr<Device> cpu = open_device(job, "cpu");
  std::unique_ptr<Device> gpu = open_device(job);
};

/// Pixels in host memory.
class Held {
 public:
  Held(DType dtype, int channels, const Box& box, int batch = 1)
      : view(View::dense(nullptr, dtype, channels, box, batch)),
        bytes_(std::make_shared<std::vector<std::byte>>(batch * view.batch_stride +
                                                        Pages::kReadSlack)) {
    view.data = bytes_->data();
  }

  Index count() const { return view.batch * view.box.volume() * view.channels; }
  double operator[](Index i) const {
    return with_type(view.dtype, [&]<class T>(T) {
      return static_cast<double>(reinterpret_cast<T*>(view.data)[i]);
    });
  }
  void set(Index i, double value) const {
    with_type(view.dtype,
              [&]<class T>(T) { reinterpret_cast<T*>(view.data)[i] = saturate<T>(value); });
  }
  /// Evenly between the two.
  const Held& randomize(std::mt19937& random, double low, double high) const {
    std::uniform_real_distribution uniform(low, high);
    for (Index i = 0; i < count(); ++i) set(i, uniform(random));
    return *this;
  }
  /// Zeros of the same shape.
  Held twin() const { return {view.dtype, view.channels, view.box, view.batch}; }

  View view;

 private:
  std::shared_ptr<std::vector<std::byte>> bytes_;
};

/// Within a share of the largest value. Those that are not finite must be so on both sides.
inline void expect_near(const Held& actual, const Held& expected, double share = 0) {
  double largest = 0;
  for (Index i = 0; i < expected.count(); ++i)
    largest = std::isfinite(expected[i]) ? std::max(largest, std::abs(expected[i])) : largest;
  for (Index i = 0; i < expected.count(); ++i) {
    const bool agree = std::isfinite(expected[i])
                           ? std::abs(actual[i] - expected[i]) <= share * largest
                           : !std::isfinite(actual[i]);
    if (!agree) FAIL() << "value " << i << " is " << actual[i] << ", not " << expected[i];
  }
}

/// A copy of pixels, where a device's kernels can take them.
struct Placed {
  Placed(Device& device, const View& like, std::optional<DType> dtype = {})
      : view(
            View::dense(nullptr, dtype.value_or(like.dtype), like.channels, like.box, like.batch)) {
    memory = device.allocate(view.batch * view.batch_stride);
    view.data = memory.get();
    view.space = device.memory_space();
    device.copy_sync(like, view);
  }

  std::shared_ptr<std::byte> memory;
  View view;
};

}  // namespace tilewise
