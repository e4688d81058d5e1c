#include "cli/heap.hpp"

#include <malloc.h>
#include <sys/resource.h>

#include <new>

#include "platform/pages.hpp"

namespace tilewise::cli {
namespace {

constexpr Index kReserveBytes = 4 * kMiB;  // Never touched, so never resident.
constexpr Index kLeastReserveBytes = 64 * kKiB;

std::atomic<void*> reserve = nullptr;
std::atomic<bool> reserve_was_needed = false;

void spend_reserve() {
  void* const spare = reserve.exchange(nullptr);
  if (spare == nullptr) throw std::bad_alloc();
  std::free(spare);
}

}  // namespace

void prepare_heap() {
  // By default glibc raises these limits as it goes, and then keeps tens of megabytes that are
  // free.
  mallopt(M_MMAP_THRESHOLD, kMiB);
  mallopt(M_TRIM_THRESHOLD, 2 * kMiB);
  // Each thread's arena would take 64 MiB of addresses, which `ulimit -v` counts.
  if (rlimit limit{}; getrlimit(RLIMIT_AS, &limit) == 0 && limit.rlim_cur != RLIM_INFINITY)
    mallopt(M_ARENA_MAX, 1);
  renew_heap_reserve();
  std::set_new_handler([] {
    reserve_was_needed = true;
    spend_reserve();
  });
}

bool is_out_of_memory() { return reserve_was_needed; }

void outlive_lack_of_memory() { std::set_new_handler(spend_reserve); }

void renew_heap_reserve() {
  static Index held = 0;
  if (reserve == nullptr) held = 0;
  for (Index bytes = kReserveBytes; bytes > held && bytes >= kLeastReserveBytes; bytes /= 2) {
    if (void* const larger = std::malloc(bytes)) {
      std::free(reserve.exchange(larger));
      held = bytes;
    }
  }
}

}  // namespace tilewise::cli
