#include "core/budget.hpp"

#include <sys/mman.h>

#include <new>

#include "core/fail.hpp"

namespace tilewise {
namespace {

constexpr std::align_val_t kCacheLine{64};
constexpr Index kHugePage = 2 * kMiB;

// Large blocks bypass malloc, which might keep them resident after they are freed.
bool is_mapped([[maybe_unused]] Index bytes) {
#ifdef __SANITIZE_ADDRESS__
  return false;
#else
  return bytes >= 256 * kKiB;
#endif
}

void* obtain(Index bytes) {
  if (!is_mapped(bytes)) return operator new(bytes, kCacheLine, std::nothrow);
  void* memory = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED) return nullptr;
  if (bytes >= kHugePage) madvise(memory, bytes, MADV_HUGEPAGE);
  return memory;
}

}  // namespace

std::string format_bytes(Index bytes) {
  constexpr std::array kUnits = {"KiB", "MiB", "GiB", "TiB"};
  if (bytes < kKiB) return text("{} bytes", bytes);
  double amount = static_cast<double>(bytes) / kKiB;
  size_t unit = 0;
  for (; amount >= kKiB && unit + 1 < kUnits.size(); ++unit) amount /= kKiB;
  return text("{} {}", fixed(amount, amount < 10 ? 1 : 0), kUnits[unit]);
}

void Buffer::Release::operator()(std::byte* memory) const {
  if (!is_mapped(bytes + kReadSlack)) {
    operator delete(memory, kCacheLine);
  } else if (budget->recycles_) {
    const std::lock_guard lock(budget->mutex_);
    budget->spares_.emplace_back(bytes, memory);
    budget->spare_bytes_ += bytes;
  } else {
    munmap(memory, bytes + kReadSlack);
  }
  budget->used_ -= bytes;
}

const Claim& Budget::claim(Index least, Index wanted, int weight) {
  return claims_.emplace_back(Claim{least, std::max(least, wanted), weight, least});
}

void Budget::reserve(Index bytes) { reserved_ += bytes; }

Index Budget::least() const {
  Index total = reserved_;
  for (const Claim& claim : claims_) total += claim.least;
  return total;
}

void Budget::settle(bool generous) {
  Index spare = limit_ - least();
  ensure(spare >= 0, "the budget covers its claims");
  add_use(reserved_);
  // What a satisfied claim leaves of its share goes to the others in the next round.
  for (size_t round = 0; generous && round < claims_.size(); ++round) {
    Index weights = 0;
    for (const Claim& claim : claims_) weights += claim.granted < claim.wanted ? claim.weight : 0;
    if (weights == 0) break;
    const Index share = spare / weights;
    for (Claim& claim : claims_) {
      const Index more = std::min(share * claim.weight, claim.wanted - claim.granted);
      claim.granted += more;
      spare -= more;
    }
  }
  promised_ = limit_ - spare;
}

void Budget::add_use(Index bytes) {
  const Index used = used_ += bytes;
  if (used > limit_) used_ -= bytes;
  ensure(used <= limit_, "each stage stays within the memory that it claimed");
  for (Index peak = peak_; peak < used && !peak_.compare_exchange_weak(peak, used);) {
  }
  if (recycles_) drop_spares(peak_ - used);
}

void* Budget::take_spare(Index bytes) {
  if (!recycles_) return nullptr;
  const std::lock_guard lock(mutex_);
  const auto spare = std::ranges::find(spares_, bytes, &std::pair<Index, void*>::first);
  if (spare == spares_.end()) return nullptr;
  void* memory = spare->second;
  spares_.erase(spare);
  spare_bytes_ -= bytes;
  return memory;
}

void Budget::drop_spares(Index most_bytes) {
  const std::lock_guard lock(mutex_);
  for (; spare_bytes_ > most_bytes; spares_.pop_front()) {
    const auto [bytes, memory] = spares_.front();
    munmap(memory, bytes + Buffer::kReadSlack);
    spare_bytes_ -= bytes;
  }
}

Budget::Charge Budget::charge(Index bytes) {
  add_use(bytes);
  return {this, {bytes}};
}

Buffer Budget::allocate(Index bytes) {
  void* memory = take_spare(bytes);
  add_use(bytes);
  if (memory == nullptr) memory = obtain(bytes + Buffer::kReadSlack);
  if (memory == nullptr) {
    used_ -= bytes;
    fail(Fault::system, "the system refused {} of memory; lower --memory", format_bytes(bytes));
  }
  Buffer buffer;
  buffer.memory_ = {static_cast<std::byte*>(memory), {this, bytes}};
  return buffer;
}

}  // namespace tilewise
