#include "serve/memory_split.hpp"

#include "backend/device.hpp"
#include "pipeline/run.hpp"
#include "serve/jobs/job_queue.hpp"
#include "serve/net/event_loop.hpp"

namespace tilewise::serve {
namespace {

// The code of the protocols, the stacks of threads, and what the C library keeps of freed memory.
constexpr Index kServerBytes = kIdleProcessBytes + 24 * kMiB;
constexpr Index kServerBytesPerThread = 2 * kMiB;
// NVIDIA's libraries load their code as it is needed, so this can only be an estimate.
constexpr Index kGpuLibraryBytes = 768 * kMiB;
constexpr Index kLeastDivided = 112 * kMiB;  // ONNX Runtime, a small model and its requests.
constexpr Index kPartForJobs = 3;
constexpr Index kPartForConnections = 8;
constexpr Index kPartForRequests = 4;

}  // namespace

MemorySplit::MemorySplit(const Resources& all, const ServeOptions& options)
    : models(all), jobs(all) {
  const bool has_jobs = !options.data_root.empty();
  Index held =
      kServerBytes + all.threads * kServerBytesPerThread + (has_jobs ? JobQueue::kRecordBytes : 0);
  for (const std::string& device : options.devices) {
    Resources own = all;
    own.device = device;
    const GpuRequirements needs = gpu_requirements(own);
    if (device == "cpu") continue;
    held += needs.pinned_bytes + (gpus.empty() ? kGpuLibraryBytes : 0);
    const bool takes_jobs = has_jobs && device == options.devices.front();
    if (takes_jobs) jobs.device_memory = needs.device_memory / kPartForJobs;
    gpus[device] = needs.device_memory - (takes_jobs ? jobs.device_memory : 0);
  }
  jobs.device = options.devices.front();
  const bool takes_a_part = has_jobs && options.job_memory == 0;
  const Index least = held + options.job_memory + kLeastDivided +
                      (takes_a_part ? kLeastDivided / (kPartForJobs - 1) : 0);
  if (all.memory < least) throw BudgetTooSmall(all.memory, least);
  jobs.memory = takes_a_part ? (all.memory - held) / kPartForJobs : options.job_memory;
  Index left = all.memory - held - jobs.memory;
  const Index each = EventLoop::bytes_per_connection(!options.tls_key.empty());
  connections = std::min(left / kPartForConnections / each - EventLoop::kSurplusConnections,
                         EventLoop::kMaxConnections);
  left -= (connections + EventLoop::kSurplusConnections) * each;
  requests = left / kPartForRequests;
  models.memory = left - requests;
  for (Resources* part : {&models, &jobs}) {
    part->whole_process = false;
    part->on_progress = {};
  }
}

}  // namespace tilewise::serve
