#pragma once

#include <sys/types.h>

#include "core/box.hpp"
#include "tilewise/options.hpp"

namespace tilewise {

/// The memory and the threads that a run may plan with: those that its caller stated, or else the
/// process's cores and a loan from its default budget.
class Allowance {
 public:
  /// A `lasting` run may lie idle for ever, as an iterator does. It borrows half of what is left of
  /// the default budget, and nobody waits for it. Any other run borrows all that is left.
  enum class Term { brief, lasting };

  Allowance(Resources asked, Term term);
  Allowance(const Allowance&) = delete;
  ~Allowance();

  /// Its memory and threads are stated.
  const Resources& resources() const { return resources_; }

  /// Waits until other runs have given back enough to raise the memory to `bytes`. False if they
  /// never will.
  bool wait_for(Index bytes);
  /// Gives back all but `bytes`.
  void keep_only(Index bytes);

 private:
  // These need the process's lock.
  void set_loan(Index bytes);
  Index offer() const;

  Resources resources_;
  Term term_;
  bool borrows_;
  Index loan_ = 0;
  pid_t process_;
};

/// The budget of the whole process, for the little work that must come before any job. Only a
/// program of our own states one. 0 if there is none.
Index process_budget();
void set_process_budget(Index bytes);

}  // namespace tilewise
