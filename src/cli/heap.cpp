#include "cli/heap.hpp"

#include <atomic>
#include <cstdlib>
#include <new>

#include "base/bytes.hpp"
#include "platform/machine.hpp"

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
  configure_malloc();
  renew_heap_reserve();
  std::set_new_handler([] {
    reserve_was_needed = true;
    spend_reserve();
  });
}

bool is_out_of_memory() { return reserve_was_needed; }

void survive_failed_allocations() { std::set_new_handler(spend_reserve); }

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
