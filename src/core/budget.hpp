#pragma once

#include <atomic>
#include <cstddef>
#include <deque>
#include <memory>
#include <mutex>
#include <string>

#include "core/box.hpp"

namespace tilewise {

inline constexpr Index kKiB = 1024;
inline constexpr Index kMiB = 1024 * kKiB;
inline constexpr Index kGiB = 1024 * kMiB;

/// "1.5 GiB", for messages.
std::string format_bytes(Index bytes);

class Budget;

/// Uninitialised host memory, aligned to a cache line, and charged to a Budget while it lives.
class Buffer {
 public:
  /// Vector code may read this far past the end.
  static constexpr Index kReadSlack = 64;

  Buffer() = default;

  std::byte* data() const { return memory_.get(); }
  template <class T>
  T* as() const {
    return reinterpret_cast<T*>(data());
  }
  Index size() const { return memory_ ? memory_.get_deleter().bytes : 0; }

 private:
  friend class Budget;
  struct Release {
    Budget* budget;
    Index bytes;
    void operator()(std::byte* memory) const;
  };
  std::unique_ptr<std::byte, Release> memory_;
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
  ~Budget() { drop_spares(0); }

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
    drop_spares(0);
  }
  bool recycles() const { return recycles_; }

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
  void* take_spare(Index bytes);
  void drop_spares(Index most_bytes);

  Index limit_;
  Index reserved_ = 0;
  Index promised_ = 0;
  std::deque<Claim> claims_;
  std::atomic<Index> used_ = 0;
  std::atomic<Index> peak_ = 0;

  bool recycles_ = false;
  std::mutex mutex_;
  std::deque<std::pair<Index, void*>> spares_;  // With their sizes, from the oldest.
  Index spare_bytes_ = 0;
};

}  // namespace tilewise
