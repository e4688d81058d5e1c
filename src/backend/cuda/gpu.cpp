#include "backend/cuda/gpu.hpp"

#include <unistd.h>

#include <map>
#include <mutex>
#include <utility>

#include "backend/cuda/kernels/all.hpp"
#include "backend/cuda/libraries/driver.hpp"
#include "backend/cuda/staging_stream.hpp"
#include "memory/budget.hpp"

/// The fatbin of kernels/entries.cu.
extern "C" const unsigned long long tilewise_kernels[];

namespace tilewise::cuda {
namespace {

constexpr int kOldestCapability = 8;
constexpr int kVersionsPerMajor = 1000;

// A child of fork() inherits the driver's state, and cannot use it.
void start_driver() {
  static const pid_t first_user = getpid();
  const CUresult status =
      getpid() == first_user ? driver().cuInit.unchecked(0) : CUDA_ERROR_NOT_INITIALIZED;
  if (status == CUDA_ERROR_NOT_INITIALIZED) {
    throw SystemError(
        option("device", "cuda"),
        "the driver cannot start, as after a fork from a process that has used the GPU")
        .with_hint("start this one with spawn");
  }
  if (status == CUDA_ERROR_NO_DEVICE)
    throw SystemError(option("device", "cuda"), "the driver finds no GPU")
        .with_hint("check CUDA_VISIBLE_DEVICES, or use {}", option("device", "cpu"));
  driver().cuInit.check(status);
  int version = 0;
  driver().cuDriverGetVersion(&version);
  if (version / kVersionsPerMajor < CUDA_VERSION / kVersionsPerMajor) {
    throw SystemError(option("device", "cuda"),
                      "the driver is for CUDA {}, and this build needs {}",
                      version / kVersionsPerMajor, CUDA_VERSION / kVersionsPerMajor)
        .with_hint("upgrade it");
  }
}

std::shared_ptr<std::byte> acquire_block(const Gpu& gpu) {
  struct FreeList {
    std::vector<std::shared_ptr<std::byte>> idle;
    int count = 0;
    std::mutex mutex;
  };
  auto& free_list = gpu.state<FreeList>();
  const std::lock_guard lock(free_list.mutex);
  if (free_list.idle.empty()) {
    if (free_list.count == StagingStream::kMaxStreams) return nullptr;
    free_list.idle.push_back(gpu.allocate(kBlockBytes));
    ++free_list.count;
  }
  const std::shared_ptr<std::byte> block = std::move(free_list.idle.back());
  free_list.idle.pop_back();
  return {block.get(), [&free_list, block](std::byte*) {
            const std::lock_guard returning(free_list.mutex);
            free_list.idle.push_back(block);
          }};
}

}  // namespace

int Gpu::count() {
  start_driver();
  int found = 0;
  driver().cuDeviceGetCount(&found);
  return found;
}

const Gpu& Gpu::numbered(int number) {
  start_driver();
  static std::mutex mutex;
  // Never destroyed, as the driver may be gone by then.
  static auto& all = *new std::map<int, Gpu>;
  const std::lock_guard lock(mutex);
  const auto known = all.find(number);
  return (known != all.end() ? known : all.emplace(number, Gpu(number)).first)->second;
}

Gpu::Gpu(int number) : number_(number) {
  if (number >= count())
    throw SystemError(option("device", text("cuda:{}", number)), "the driver finds {} GPUs, from 0",
                      count())
        .with_hint("choose one");
  CUdevice device = 0;
  driver().cuDeviceGet(&device, number);
  std::array<char, 256> name{};
  driver().cuDeviceGetName(name.data(), name.size() - 1, device);
  name_ = name.data();

  const auto attribute = [&](CUdevice_attribute which) {
    int value = 0;
    driver().cuDeviceGetAttribute(&value, which, device);
    return value;
  };
  const int major = attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR);
  const int minor = attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
  if (major < kOldestCapability) {
    throw SystemError(option("device", text("cuda:{}", number)),
                      "{} has compute capability {}.{}, and {}.0 is needed", name_, major, minor,
                      kOldestCapability)
        .with_hint("use {}", option("device", "cpu"));
  }
  const double lanes = major == kOldestCapability && minor == 0 ? 64 : 128;
  constexpr double kKilohertz = 1e3;
  macs_per_second_ = lanes * attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT) *
                     attribute(CU_DEVICE_ATTRIBUTE_CLOCK_RATE) * kKilohertz;
  constexpr double kBytesPerWireAndCycle = 2.0 / 8;
  bytes_per_second_ = kBytesPerWireAndCycle *
                      attribute(CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH) *
                      attribute(CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE) * kKilohertz;

  driver().cuDevicePrimaryCtxRetain(&context_, device);
  const ScopedContext use(*this);
  CUmodule module = nullptr;
  driver().cuModuleLoadData(&module, tilewise_kernels);
#define TILEWISE_FIND(Name) driver().cuModuleGetFunction(&entries_.emplace_back(), module, #Name);
  TILEWISE_KERNELS(TILEWISE_FIND)
#undef TILEWISE_FIND
}

Gpu::ScopedContext::ScopedContext(const Gpu& gpu) { driver().cuCtxPushCurrent(gpu.context_); }
Gpu::ScopedContext::~ScopedContext() { leave(); }

bool Gpu::enter() const noexcept {
  return driver().cuCtxPushCurrent.unchecked(context_) == CUDA_SUCCESS;
}

void Gpu::leave() noexcept {
  CUcontext left = nullptr;
  driver().cuCtxPopCurrent.unchecked(&left);
}

std::array<Index, 2> Gpu::memory() const {
  const ScopedContext use(*this);
  size_t free = 0;
  size_t total = 0;
  driver().cuMemGetInfo(&free, &total);
  return {static_cast<Index>(free), static_cast<Index>(total)};
}

std::shared_ptr<std::byte> Gpu::allocate(Index bytes) const {
  if (bytes == 0) return nullptr;
  const ScopedContext use(*this);
  CUdeviceptr address = 0;
  const CUresult status = driver().cuMemAlloc.unchecked(&address, bytes);
  if (status == CUDA_ERROR_OUT_OF_MEMORY)
    throw SystemError("the GPU refused {} of memory", format_bytes(bytes))
        .with_hint("lower {}", option("device-memory"));
  driver().cuMemAlloc.check(status);
  return {as_pointer(address),
          [this, address](std::byte*) { release([&] { driver().cuMemFree.unchecked(address); }); }};
}

std::shared_ptr<std::byte> Gpu::allocate_pinned(Index bytes) const {
  const ScopedContext use(*this);
  void* memory = nullptr;
  driver().cuMemHostAlloc(&memory, bytes, 0);
  return {static_cast<std::byte*>(memory), [this, memory](std::byte*) {
            release([&] { driver().cuMemFreeHost.unchecked(memory); });
          }};
}

void Gpu::synchronize() const {
  const ScopedContext use(*this);
  driver().cuCtxSynchronize();
}

std::shared_ptr<std::byte> acquire_tile_block(const Gpu& gpu, Index bytes) {
  thread_local std::byte* start = nullptr;
  thread_local Index used = 0;
  const Index room = StagingStream::bytes_for(bytes);
  if (used + room > kBlockBytes) return nullptr;
  std::shared_ptr<std::byte> block;  // The first allocation owns it, as that is freed last.
  if (used == 0) {
    block = acquire_block(gpu);
    if (!block) return nullptr;
    start = block.get();
  }
  return {start + std::exchange(used, used + room), [block, room](std::byte*) { used -= room; }};
}

}  // namespace tilewise::cuda
