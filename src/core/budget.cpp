#include "core/budget.hpp"

#include "core/fail.hpp"

namespace tilewise {

std::string format_bytes(Index bytes) {
  constexpr std::array kUnits = {"KiB", "MiB", "GiB", "TiB"};
  if (bytes < kKiB) return text("{} bytes", bytes);
  double amount = static_cast<double>(bytes) / kKiB;
  size_t unit = 0;
  for (; amount >= kKiB && unit + 1 < kUnits.size(); ++unit) amount /= kKiB;
  return text("{} {}", fixed(amount, amount < 10 ? 1 : 0), kUnits[unit]);
}

Buffer& Buffer::operator=(Buffer other) noexcept {
  std::swap(budget_, other.budget_);
  std::swap(pages_, other.pages_);
  std::swap(label_, other.label_);
  return *this;
}

Buffer::~Buffer() {
  if (data() != nullptr) budget_->release(*this);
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
  if (recycles_) spares_.trim(peak_ - used);
  if (inherited_ != nullptr) inherited_->trim(limit_ - used);
}

Budget::Charge Budget::charge(Index bytes) {
  add_use(bytes);
  return {this, {bytes}};
}

Buffer Budget::allocate(Index bytes) {
  return adopt(recycles_ ? spares_.take(bytes, {}) : Pages(), bytes);
}

Buffer Budget::make(Index bytes, Label label, const std::function<void(const Buffer&)>& fill) {
  Pages found = inherited_ != nullptr ? inherited_->take(bytes, label) : Pages();
  const bool is_made = found.data() != nullptr;
  Buffer buffer = is_made ? adopt(std::move(found), bytes) : allocate(bytes);
  if (!is_made) fill(buffer);
  if (inherited_ != nullptr) buffer.label_ = std::make_unique<Label>(std::move(label));
  return buffer;
}

// Takes fresh pages if these are empty.
Buffer Budget::adopt(Pages pages, Index bytes) {
  add_use(bytes);
  Buffer buffer;
  buffer.budget_ = this;
  buffer.pages_ = pages.data() != nullptr ? std::move(pages) : Pages(bytes);
  if (buffer.data() != nullptr) return buffer;
  used_ -= bytes;
  fail(Fault::system, "the system refused {} of memory; lower --memory", format_bytes(bytes));
}

void Budget::release(Buffer& buffer) noexcept {
  const Index bytes = buffer.size();
  try {
    Pages pages = std::move(buffer.pages_);
    if (bytes >= Pages::kLarge && buffer.label_) {
      inherited_->put(std::move(pages), std::move(*buffer.label_));
    } else if (bytes >= Pages::kLarge && recycles_) {
      spares_.put(std::move(pages), {});
    }
  } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): the pages are just freed.
  }
  used_ -= bytes;
}

}  // namespace tilewise
