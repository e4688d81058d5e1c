#include <cstring>
#include <filesystem>
#include <numeric>

#include "machine.hpp"
#include "memory/budget.hpp"

using namespace tilewise;
using namespace tilewise::cuda;

struct CUevent_st {
  CUstream_st* stream = nullptr;
  Index done = 0;
};

struct CUfunc_st {
  const char* name;
  std::function<void()> (*bind)(void** arguments, unsigned blocks);
};

namespace {

const Index kMemoryBytes = (Machine::is_h100() ? 80 : 4) * kGiB;

template <class Body>
CUresult driver_call(Body body, bool needs_context = true) {
  return call(CUDA_ERROR_UNKNOWN, body, needs_context);
}

// Copies a launch's arguments.
template <class Body>
std::function<void()> bind_kernel(void** arguments, unsigned blocks) {
  static_assert(sizeof(IndexRange) + sizeof(Body) <= 4096, "a kernel's arguments fit");
  const Body& body = *static_cast<const Body*>(arguments[1]);

  return [elements = *static_cast<const IndexRange*>(arguments[0]), body, blocks] {
    std::vector<unsigned> order(blocks);
    std::iota(order.begin(), order.end(), 0);
    std::ranges::shuffle(order, Machine::get().random);
    const unsigned flipped = Machine::get().random() % kBlockThreads;
    for (const unsigned block : order) {
      for (unsigned thread = 0; thread < kBlockThreads; ++thread)
        run_thread(elements, body, block, thread ^ flipped);
    }
  };
}

#define TILEWISE_FUNCTION_OF(Name) {#Name, bind_kernel<kernel::Name>},
CUfunc_st functions[] = {TILEWISE_KERNELS(TILEWISE_FUNCTION_OF)};

bool is_pinned(const Machine& machine, const void* memory, size_t bytes) {
  const auto* first = static_cast<const std::byte*>(memory);
  auto block = machine.pinned.upper_bound(first);
  if (block == machine.pinned.begin()) return false;
  --block;
  if (first >= block->first + block->second) return false;
  expect(first + bytes <= block->first + block->second, "a copy runs past its pinned memory");
  return true;
}

}  // namespace

CUresult cuInit(unsigned /*flags*/) {
  return Machine::is_set("none") ? CUDA_ERROR_NO_DEVICE : CUDA_SUCCESS;
}

CUresult cuDriverGetVersion(int* version) {
  *version = CUDA_VERSION - (Machine::is_set("old-driver") ? 1000 : 0);
  return CUDA_SUCCESS;
}

CUresult cuGetErrorString(CUresult /*error*/, const char** words) {
  *words = "a simulated failure";
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetCount(int* count) {
  return driver_call([&](Machine&) { *count = 1; }, false);
}

CUresult cuDeviceGet(CUdevice* device, int number) {
  return driver_call([&](Machine&) { *device = number; }, false);
}

CUresult cuDeviceGetName(char* name, int length, CUdevice /*device*/) {
  return driver_call([&](Machine&) { std::snprintf(name, length, "Simulated GPU"); }, false);
}

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice /*device*/) {
  const bool is_h100 = Machine::is_h100();
  const std::map<CUdevice_attribute, int> known = {
      {CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, Machine::is_set("old") ? 7 : 9},
      {CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, 0},
      // With one, even small layers are worth a library.
      {CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, is_h100 ? 132 : 1},
      {CU_DEVICE_ATTRIBUTE_CLOCK_RATE, is_h100 ? 1'980'000 : 1'000'000},
      {CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH, is_h100 ? 5120 : 512},
      {CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE, is_h100 ? 2'619'000 : 1'000'000}};
  return driver_call([&](Machine&) { *value = known.at(attribute); }, false);
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice /*device*/) {
  return driver_call([&](Machine& machine) { *context = reinterpret_cast<CUcontext>(&machine); },
                     false);
}

CUresult cuCtxPushCurrent(CUcontext context) {
  expect(context != nullptr, "a null context is pushed");
  ++contexts;
  return CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent(CUcontext* /*context*/) {
  expect(contexts-- > 0, "no context is left to pop");
  return CUDA_SUCCESS;
}

CUresult cuCtxSynchronize() {
  return driver_call([](Machine& machine) { machine.drain_all(); });
}

CUresult cuModuleLoadData(CUmodule* module, const void* image) {
  constexpr std::uint32_t kFatbinMagic = 0xBA55'ED50;
  return driver_call([&](Machine&) {
    expect(std::memcmp(image, &kFatbinMagic, sizeof kFatbinMagic) == 0, "a module is no fatbin");
    *module = static_cast<CUmodule>(const_cast<void*>(image));
  });
}

CUresult cuModuleGetFunction(CUfunction* function, CUmodule /*module*/, const char* name) {
  return driver_call([&](Machine&) {
    *function = std::ranges::find(functions, std::string_view(name), &CUfunc_st::name);
    return *function != std::end(functions) ? CUDA_SUCCESS : CUDA_ERROR_NOT_FOUND;
  });
}

CUresult cuLaunchKernel(CUfunction function, unsigned blocks, unsigned down, unsigned deep,
                        unsigned threads, unsigned rows, unsigned planes, unsigned shared,
                        CUstream stream, void** arguments, void** /*extra*/) {
  if (Machine::is_set("breakable") && std::filesystem::exists("broken"))
    return CUDA_ERROR_LAUNCH_FAILED;
  return driver_call([&](Machine& machine) {
    expect(blocks > 0 && blocks < 1U << 31 && threads == kBlockThreads &&
               down * deep * rows * planes == 1 && shared == 0,
           "a launch has the wrong shape");
    ++machine.probe.launches[function->name];
    machine.stream(stream).pending.push_back(function->bind(arguments, blocks));
  });
}

CUresult cuMemGetInfo(size_t* free, size_t* total) {
  return driver_call(
      [&](Machine& machine) { *free = (*total = kMemoryBytes) - machine.probe.allocated_bytes; });
}

CUresult cuMemAlloc(CUdeviceptr* address, size_t bytes) {
  return driver_call([&](Machine& machine) {
    if (bytes == 0) return CUDA_ERROR_INVALID_VALUE;
    if (machine.probe.allocated_bytes + static_cast<Index>(bytes) > kMemoryBytes)
      return CUDA_ERROR_OUT_OF_MEMORY;
    *address = machine.allocate(static_cast<Index>(bytes));
    return CUDA_SUCCESS;
  });
}

CUresult cuMemFree(CUdeviceptr address) {
  const std::lock_guard lock(Machine::get().mutex);
  expect(contexts > 0, "memory is freed with no current context");
  Machine::get().release(address);
  return CUDA_SUCCESS;
}

CUresult cuMemHostAlloc(void** memory, size_t bytes, unsigned /*flags*/) {
  return driver_call([&](Machine& machine) {
    auto* block = new std::byte[bytes];
    machine.pinned[block] = static_cast<Index>(bytes);
    *memory = block;
  });
}

CUresult cuMemFreeHost(void* memory) {
  const std::lock_guard lock(Machine::get().mutex);
  expect(Machine::get().pinned.erase(static_cast<std::byte*>(memory)) == 1,
         "what is freed is not pinned");
  delete[] static_cast<std::byte*>(memory);
  return CUDA_SUCCESS;
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void* from, size_t bytes, CUstream stream) {
  return driver_call([&](Machine& machine) {
    const bool is_in_use = is_pinned(machine, from, bytes);  // Otherwise the driver has a copy.
    machine.probe.pageable_bytes += is_in_use ? 0 : static_cast<Index>(bytes);
    machine.probe.uploaded_bytes += static_cast<Index>(bytes);
    machine.stream(stream).pending.emplace_back(
        [=, then = std::string(static_cast<const char*>(from), machine.is_dry ? 0 : bytes)] {
          expect(!is_in_use || std::memcmp(then.data(), from, bytes) == 0,
                 "a buffer was reused before its upload");
          std::memcpy(host_pointer(to, static_cast<Index>(bytes)), then.data(), bytes);
        });
  });
}

CUresult cuMemcpyDtoHAsync(void* to, CUdeviceptr from, size_t bytes, CUstream stream) {
  return driver_call([&](Machine& machine) {
    machine.probe.pageable_bytes += is_pinned(machine, to, bytes) ? 0 : static_cast<Index>(bytes);
    machine.probe.downloaded_bytes += static_cast<Index>(bytes);
    std::fill_n(static_cast<std::byte*>(to), bytes, machine.is_dry ? std::byte{} : kPoison);
    machine.stream(stream).pending.emplace_back(
        [=] { std::memcpy(to, host_pointer(from, static_cast<Index>(bytes)), bytes); });
  });
}

CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char value, size_t bytes, CUstream stream) {
  return driver_call([&](Machine& machine) {
    machine.stream(stream).pending.emplace_back(
        [=] { std::memset(host_pointer(to, static_cast<Index>(bytes)), value, bytes); });
  });
}

CUresult cuStreamCreateWithPriority(CUstream* stream, unsigned /*flags*/, int /*priority*/) {
  return driver_call([&](Machine& machine) { *stream = &machine.streams.emplace_back(); });
}

CUresult cuStreamDestroy(CUstream stream) {
  const std::lock_guard lock(Machine::get().mutex);
  Machine::get().drain(*stream);
  return CUDA_SUCCESS;
}

// Even a wait that reports an error has waited.
CUresult cuStreamSynchronize(CUstream stream) {
  const std::lock_guard lock(Machine::get().mutex);
  Machine::get().drain(Machine::get().stream(stream));
  return driver_call([](Machine& machine) { ++machine.probe.synchronizations; });
}

CUresult cuEventCreate(CUevent* event, unsigned /*flags*/) {
  return driver_call([&](Machine&) { *event = new CUevent_st; });
}

CUresult cuEventDestroy(CUevent event) {
  delete event;
  return CUDA_SUCCESS;
}

CUresult cuEventRecord(CUevent event, CUstream handle) {
  return driver_call([&](Machine& machine) {
    CUstream_st& stream = machine.stream(handle);
    *event = {&stream, stream.done + std::ssize(stream.pending)};
  });
}

CUresult cuEventSynchronize(CUevent event) {
  return driver_call([&](Machine& machine) {
    ++machine.probe.synchronizations;
    if (event->stream == nullptr || event->stream->done >= event->done) return;
    machine.run_until(*event->stream, event->done);
    machine.probe.drains += event->stream->pending.empty() ? 1 : 0;
  });
}

// As much of the runtime as the example uses. It makes a context current by itself.

cudaError_t cudaMalloc(void** memory, size_t bytes) {
  contexts = 1;
  return call(cudaErrorUnknown, [&](Machine& machine) {
    *memory = as_pointer(machine.allocate(static_cast<Index>(bytes)));
  });
}

cudaError_t cudaMemset(void* memory, int value, size_t bytes) {
  return static_cast<cudaError_t>(cuMemsetD8Async(address_of(memory), value, bytes, nullptr));
}

cudaError_t cudaDeviceSynchronize() { return static_cast<cudaError_t>(cuCtxSynchronize()); }
