#pragma once

#include "core/group.hpp"
#include "tilewise/options.hpp"

namespace tilewise {

class Exchange;

/// All ranks that a launcher has started. Without one, it is this process, and MPI is not loaded.
class Launch {
 public:
  Launch();
  Launch(const Launch&) = delete;
  ~Launch();

  void join(const std::function<bool()>& interrupted);
  Group& group() const { return group_ ? *group_ : Group::alone(); }

  /// Collective. Divides a machine's cores, default memory and GPUs among its ranks, and lets the
  /// failure of any rank cancel the root's run.
  void share_machines(Resources& resources);

  /// Collective. Ends a run that went well.
  void leave();

  /// The error that this rank should show for one that it caught. The root shows that of the rank
  /// that failed first. Another rank tells the root, and returns only if that does not end it.
  Error error_to_show(const Error& caught);
  /// Ends all ranks, if there are others.
  void abort(int status);

 private:
  std::unique_ptr<Exchange> exchange_;
  std::unique_ptr<Group> group_;
};

}  // namespace tilewise
