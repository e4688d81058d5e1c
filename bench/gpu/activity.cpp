// Records a process's kernels, copies and driver calls with NVIDIA's CUPTI. The driver loads this
// library if CUDA_INJECTION64_PATH names it. It writes the CSV file that GPU_ACTIVITY names, whose
// rows have a kind, two times in nanoseconds since 1970, and a name.

#include <cupti.h>

#include <cstdio>
#include <cstdlib>
#include <memory>

namespace {

constexpr size_t kBufferBytes = 8 << 20;

std::FILE* file = nullptr;

void lend_buffer(uint8_t** buffer, size_t* bytes, size_t* most_records) {
  *buffer = new uint8_t[*bytes = kBufferBytes];
  *most_records = 0;
}

void write(const char* kind, const auto& record, const char* name) {
  std::fprintf(file, "%s,%lu,%lu,%s\n", kind, record.start, record.end, name);
}

void read_buffer(CUcontext /*context*/, uint32_t /*stream*/, uint8_t* buffer, size_t /*size*/,
                 size_t filled) {
  const std::unique_ptr<uint8_t[]> owned(buffer);
  // Later versions of these records only add fields at their ends.
  for (CUpti_Activity* record = nullptr;
       cuptiActivityGetNextRecord(buffer, filled, &record) == CUPTI_SUCCESS;) {
    if (record->kind == CUPTI_ACTIVITY_KIND_MEMCPY) {
      const auto& copy = *reinterpret_cast<CUpti_ActivityMemcpy5*>(record);
      write("copy", copy, copy.copyKind == CUPTI_ACTIVITY_MEMCPY_KIND_HTOD ? "up" : "down");
    } else if (record->kind == CUPTI_ACTIVITY_KIND_DRIVER) {
      const auto& call = *reinterpret_cast<CUpti_ActivityAPI*>(record);
      const char* name = "";
      cuptiGetCallbackName(CUPTI_CB_DOMAIN_DRIVER_API, call.cbid, &name);
      write("call", call, name);
    } else if (record->kind == CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL) {
      const auto& kernel = *reinterpret_cast<CUpti_ActivityKernel9*>(record);
      write("kernel", kernel, kernel.name);
    }
  }
}

}  // namespace

// NOLINTNEXTLINE(readability-identifier-naming): the driver calls this name.
extern "C" [[gnu::visibility("default")]] int InitializeInjection() {
  const char* path = std::getenv("GPU_ACTIVITY");
  file = path != nullptr ? std::fopen(path, "w") : nullptr;
  if (file == nullptr) return 0;
  cuptiActivityRegisterCallbacks(lend_buffer, read_buffer);
  for (const CUpti_ActivityKind kind : {CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL,
                                        CUPTI_ACTIVITY_KIND_MEMCPY, CUPTI_ACTIVITY_KIND_DRIVER})
    cuptiActivityEnable(kind);
  std::atexit([] {
    cuptiActivityFlushAll(CUPTI_ACTIVITY_FLAG_FLUSH_FORCED);
    std::fflush(file);
  });
  return 1;
}
