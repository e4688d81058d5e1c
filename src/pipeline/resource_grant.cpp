#include "pipeline/resource_grant.hpp"

#include <pthread.h>
#include <unistd.h>

#include <atomic>
#include <thread>

#include "base/error.hpp"
#include "pipeline/job.hpp"
#include "platform/machine.hpp"
#include "platform/process_lock.hpp"

namespace tilewise {
namespace {

constexpr Index kLargestDefaultBudget = 4 * kGiB;
constexpr int kMostThreads = 1024;
constexpr std::chrono::microseconds kPollInterval{500};

// The process's default budget, which is measured again whenever no run holds any of it.
std::optional<ByteCounter> default_budget(0);
Index short_lived_bytes = 0;  // The part that will be given back soon.

std::atomic<Index> stated_for_process = 0;
[[maybe_unused]] const int resource_grant_fork_handler = pthread_atfork(nullptr, nullptr, [] {
  default_budget.emplace(0);
  short_lived_bytes = 0;
});

// Asking the kernel takes longer than transforming a small image, so an answer is kept briefly.
Index recent_default_budget() {
  using Clock = std::chrono::steady_clock;
  constexpr std::chrono::milliseconds kKeptFor{20};
  static std::atomic<Clock::time_point> expiry;
  static std::atomic<Index> bytes;
  if (const Clock::time_point now = Clock::now(); now >= expiry.load()) {
    bytes = std::min(available_memory() / 2, kLargestDefaultBudget);
    expiry = now + kKeptFor;
  }
  return bytes;
}

void check(const Resources& resources) {
  if (resources.memory < 0) {
    throw UsageError("{} is negative", option("memory", resources.memory))
        .with_hint("give a size such as 512M");
  }
  if (resources.threads < 0 || resources.threads > kMostThreads) {
    throw UsageError("{} is out of range", option("threads", resources.threads))
        .with_hint("give 1 to {}", kMostThreads);
  }
  if (resources.processes < 1)
    throw UsageError(text("processes {}", resources.processes), "give 1 or more");
}

}  // namespace

Index process_budget() { return stated_for_process; }
void set_process_budget(Index bytes) { stated_for_process = bytes; }

ResourceGrant::ResourceGrant(Resources asked, Lifetime lifetime)
    : resources_(std::move(asked)),
      lifetime_(lifetime),
      borrows_(resources_.memory == 0),
      process_(getpid()) {
  check(resources_);
  if (resources_.threads == 0)
    resources_.threads = std::max(available_cores() / resources_.processes, 1);
  if (!borrows_) return;
  const Index size = recent_default_budget() / resources_.processes;
  {
    const ProcessLock lock;
    if (default_budget->used() == 0) default_budget.emplace(size);
    set_reserved(available_bytes());
  }
  // A run with less than this part of the default would be very slow, so it waits for other runs.
  constexpr Index kSmallestPart = 8;
  if (reserved_ < size / kSmallestPart) wait_for(size / kSmallestPart);
}

ResourceGrant::~ResourceGrant() { shrink_to(0); }

Index ResourceGrant::available_bytes() const {
  const Index left = default_budget->limit() - default_budget->used() + reserved_;
  return lifetime_ == Lifetime::long_lived ? left / 2 : left;
}

void ResourceGrant::set_reserved(Index bytes) {
  default_budget->remove(reserved_);
  default_budget->add(bytes);
  if (lifetime_ == Lifetime::short_lived) short_lived_bytes += bytes - reserved_;
  reserved_ = bytes;
  resources_.memory = std::max<Index>(bytes, 1);
}

bool ResourceGrant::wait_for(Index bytes) {
  while (borrows_) {
    {
      const ProcessLock lock;
      set_reserved(0);  // Waiting while holding memory could deadlock.
      if (available_bytes() >= bytes || short_lived_bytes == 0) {
        set_reserved(available_bytes());
        return reserved_ >= bytes;
      }
    }
    check_cancelled(resources_);
    std::this_thread::sleep_for(kPollInterval);
  }
  return false;
}

void ResourceGrant::shrink_to(Index bytes) {
  if (!borrows_ || getpid() != process_) return;
  const ProcessLock lock;
  set_reserved(std::min(bytes, reserved_));
}

}  // namespace tilewise
