#pragma once

#include "distributed/process_group.hpp"
#include "tilewise/options.hpp"

namespace tilewise {

class MpiRuntime;

/// The ranks that an MPI launcher, such as mpirun, has started. Without a launcher, the group is
/// this process alone, and MPI is not loaded.
class Launch {
 public:
  Launch();
  Launch(const Launch&) = delete;
  ~Launch();

  void init(const std::function<bool()>& interrupted);
  ProcessGroup& group() const { return group_ ? *group_ : ProcessGroup::self(); }

  /// Collective. Divides a machine's cores, default memory and GPUs among its ranks, and lets the
  /// failure of any rank cancel this rank's run.
  void share_machines(Resources& resources);

  /// Collective. Finalises MPI after a successful run.
  void finalize();

  /// Stops all ranks after an error on this one. On the root, it returns the error to print.
  /// Another rank waits for the root's `abort`, and returns only if that does not come.
  Error error_to_show(const Error& caught);
  /// Ends all ranks, if there are others.
  void abort(int status);

 private:
  std::unique_ptr<MpiRuntime> runtime_;
  std::unique_ptr<ProcessGroup> group_;
};

}  // namespace tilewise
