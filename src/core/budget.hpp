#pragma once

#include <atomic>
#include <deque>
#include <functional>
#include <memory>
#include <string>

#include "core/leftovers.hpp"

namespace tilewise {

/// "1.5 GiB", for messages.
std::string format_bytes(Index bytes);

class Budget;

/// Pages of the host, charged to a Budget while they live.
class Buffer {
 public:
  Buffer() = default;
  Buffer(Buffer&&) noexcept = default;
  Buffer& operator=(Buffer other) noexcept;
  ~Buffer();

  std::byte* data() const { return pages_.data(); }
  template <class T>
  T* as() const {
    return reinterpret_cast<T*>(data());
  }
  Index size() const { return pages_.size(); }

 private:
  friend class Budget;
  Budget* budget_ = nullptr;
  Pages pages_;
  std::unique_ptr<Label> label_;
};

/// One stage's share of a Budget.
struct Claim {
  Index least = 0;    ///< What the stage cannot run without.
  Index wanted = 0;   ///< What it could make use of.
  int weight = 1;     ///< Its pull on spare memory.
  Index granted = 0;  ///< Known once the budget is settled.
};

/// The memory of one run. First every stage states its needs, then `settle` divides the limit
/// between them, and only then is anything allocated.
class Budget {
 public:
  explicit Budget(Index limit) : limit_(limit) {}
  Budget(const Budget&) = delete;

  /// Asks for memory that the stage will `allocate`. The reference lives as long as the budget.
  const Claim& claim(Index least, Index wanted = 0, int weight = 1);
  /// Sets aside memory that others allocate: a codec's state, code pages, a model's weights.
  void reserve(Index bytes);

  /// The smallest limit that satisfies all claims so far.
  Index least() const;
  /// Grants each claim its least, and if `generous`, shares out the rest by weight. `least()` must
  /// fit.
  void settle(bool generous = true);

  /// Thread-safe. Going over the limit is an internal error: some stage claimed too little.
  Buffer allocate(Index bytes);

  /// For work that repeats: large blocks stay mapped when they are freed, for the next of their
  /// size. They never raise the peak.
  void recycle(bool wanted) {
    recycles_ = wanted;
    spares_.trim(0);
  }
  bool recycles() const { return recycles_; }

  /// For jobs that follow each other: large results of `make` are left there, and found there.
  /// Those that wait there count against the limit.
  void inherit(Leftovers& leftovers) { inherited_ = &leftovers; }
  /// Memory that holds what the label says. If none was inherited, `fill` makes it so.
  Buffer make(Index bytes, Label label, const std::function<void(const Buffer&)>& fill);

  struct Refund {
    Index bytes;
    void operator()(Budget* budget) const { budget->used_ -= bytes; }
  };
  using Charge = std::unique_ptr<Budget, Refund>;
  /// The same, for memory that the caller allocates, and holds for as long as the result.
  Charge charge(Index bytes);

  Index limit() const { return limit_; }
  /// What was granted and reserved. Known once the budget is settled.
  Index promised() const { return promised_; }
  Index reserved() const { return reserved_; }
  Index peak() const { return peak_; }

 private:
  friend class Buffer;
  void add_use(Index bytes);
  Buffer adopt(Pages pages, Index bytes);
  void release(Buffer& buffer) noexcept;

  Index limit_;
  Index reserved_ = 0;
  Index promised_ = 0;
  std::deque<Claim> claims_;
  std::atomic<Index> used_ = 0;
  std::atomic<Index> peak_ = 0;

  bool recycles_ = false;
  Leftovers spares_;
  Leftovers* inherited_ = nullptr;
};

}  // namespace tilewise
