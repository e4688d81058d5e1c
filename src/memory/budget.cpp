#include "memory/budget.hpp"

#include "base/error.hpp"
#include "platform/process_lock.hpp"

namespace tilewise {
namespace {

// Returns the bytes that are left. What a satisfied claim leaves of its share goes to the others in
// the next round.
Index share_out(std::deque<Claim>& claims, Index spare, int (*weight_of)(const Claim&)) {
  for (size_t round = 0; round < claims.size(); ++round) {
    Index weights = 0;
    for (const Claim& claim : claims)
      weights += claim.granted < claim.max_bytes ? weight_of(claim) : 0;
    if (weights == 0) break;
    const Index share = spare / weights;
    for (Claim& claim : claims) {
      const Index more = std::min(share * weight_of(claim), claim.max_bytes - claim.granted);
      claim.granted += more;
      spare -= more;
    }
  }
  return spare;
}

}  // namespace

Buffer& Buffer::operator=(Buffer other) noexcept {
  std::swap(budget_, other.budget_);
  std::swap(lease_, other.lease_);
  std::swap(pages_, other.pages_);
  std::swap(key_, other.key_);
  return *this;
}

Buffer::~Buffer() {
  if (data() != nullptr) budget_->release(*this);
}

const Claim& Budget::claim(Index min_bytes, Index max_bytes, int weight) {
  return claims_.emplace_back(Claim{min_bytes, std::max(min_bytes, max_bytes), weight, min_bytes});
}

void Budget::reserve(Index bytes) { reserved_ += bytes; }

Index Budget::min_bytes() const {
  Index total = reserved_;
  for (const Claim& claim : claims_) total += claim.min_bytes;
  return total;
}

void Budget::resolve(bool share_surplus) {
  Index spare = limit() - min_bytes();
  ensure(spare >= 0, "the budget covers its claims");
  add(reserved_);
  trim_caches();
  if (share_surplus) {
    spare = share_out(claims_, spare, [](const Claim& claim) { return claim.weight; });
    spare = share_out(claims_, spare, [](const Claim& claim) { return claim.weight == 0 ? 1 : 0; });
  }
  committed_ = limit() - spare;
}

void Budget::refuse(Index /*bytes*/) const {
  ensure(false, "each stage stays within the memory that it claimed");
}

void Budget::trim_caches() {
  if (is_pooling_) free_blocks_.trim(peak() - used());
  if (cache_ != nullptr) cache_->trim(limit() - used());
}

Lease Budget::charge(Index bytes) {
  Lease lease(*this, bytes);
  trim_caches();
  return lease;
}

Buffer Budget::allocate(Index bytes) {
  return adopt(is_pooling_ ? free_blocks_.take(bytes, {}) : Pages(), bytes);
}

Buffer Budget::allocate_cached(Index bytes, CacheKey key,
                               const std::function<void(const Buffer&)>& fill) {
  Pages found = cache_ != nullptr ? cache_->take(bytes, key) : Pages();
  const bool is_made = found.data() != nullptr;
  Buffer buffer = is_made ? adopt(std::move(found), bytes) : allocate(bytes);
  if (!is_made) fill(buffer);
  if (cache_ != nullptr) buffer.key_ = std::make_unique<CacheKey>(std::move(key));
  return buffer;
}

// Charges the pages to the budget, or maps new ones if `pages` is empty.
Buffer Budget::adopt(Pages pages, Index bytes) {
  Buffer buffer;
  buffer.budget_ = this;
  buffer.lease_ = charge(bytes);
  buffer.pages_ = pages.data() != nullptr ? std::move(pages) : Pages(bytes);
  if (buffer.data() != nullptr) return buffer;

  throw SystemError("the system refused {} of memory", format_bytes(bytes))
      .with_hint("lower {}", option("memory"));
}

void Budget::release(Buffer& buffer) noexcept {
  const Index bytes = buffer.size();
  try {
    Pages pages = std::move(buffer.pages_);
    // A small block goes back to malloc, which may keep it, so only results are worth caching.
    if (buffer.key_ && (bytes >= Pages::kLarge || !buffer.key_->derivation.empty())) {
      cache_->put(std::move(pages), std::move(*buffer.key_));
    } else if (bytes >= Pages::kLarge && is_pooling_) {
      free_blocks_.put(std::move(pages), {});
    }
  } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): the pages are just freed.
  }
}

void BufferCache::put(Pages pages, CacheKey key) {
  const ProcessLock lock;
  bytes_ += blocks_.emplace_back(std::move(pages), std::move(key)).first.size();
}

Pages BufferCache::take(Index bytes, const CacheKey& key) {
  const ProcessLock lock;
  const auto found = std::ranges::find_if(blocks_, [&](const auto& block) {
    return block.first.size() == bytes && block.second == key;
  });
  if (found == blocks_.end()) return {};
  Pages pages = std::move(found->first);
  blocks_.erase(found);
  bytes_ -= bytes;
  return pages;
}

void BufferCache::trim(Index max_bytes) {
  while (true) {
    Pages oldest;  // It is unmapped after the lock is released.
    const ProcessLock lock;
    if (bytes_ <= max_bytes || blocks_.empty()) return;
    oldest = std::move(blocks_.front().first);
    blocks_.pop_front();
    bytes_ -= oldest.size();
  }
}

}  // namespace tilewise
