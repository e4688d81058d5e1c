#pragma once

#include <sys/types.h>

#include "base/box.hpp"
#include "tilewise/options.hpp"

namespace tilewise {

/// The memory and the threads that a run may plan with. They are those that its caller stated, or
/// else the process's cores and a share that is borrowed from the default memory budget, which all
/// runs of the process share.
class ResourceGrant {
 public:
  /// A long-lived run may stay idle indefinitely, as an iterator does. It borrows half of what is
  /// left of the default budget, and nobody waits for it. Any other run borrows all that is left.
  enum class Lifetime { short_lived, long_lived };

  ResourceGrant(Resources asked, Lifetime lifetime);
  ResourceGrant(const ResourceGrant&) = delete;
  ~ResourceGrant();

  /// The result always states its memory and threads.
  const Resources& resources() const { return resources_; }

  /// Waits until other runs have given back enough to raise the memory to `bytes`. False if they
  /// never will.
  bool wait_for(Index bytes);
  /// Gives back all but `bytes`.
  void shrink_to(Index bytes);

 private:
  // The caller of these two must hold the ProcessLock.
  void set_reserved(Index bytes);
  Index available_bytes() const;

  Resources resources_;
  Lifetime lifetime_;
  bool borrows_;
  Index reserved_ = 0;
  pid_t process_;
};

/// The budget of the whole process, for work that precedes any job. Only the command-line program
/// sets one. It is 0 if there is none.
Index process_budget();
void set_process_budget(Index bytes);

}  // namespace tilewise
