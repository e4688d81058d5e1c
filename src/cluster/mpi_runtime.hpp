#pragma once

#include <atomic>
#include <functional>
#include <mutex>

#include "base/stopwatch.hpp"
#include "cluster/mpi.hpp"
#include "distributed/process_group.hpp"

namespace tilewise {

/// The process's only way into MPI. No call blocks inside the library, so a thread that waits for a
/// rank can still learn that one has failed, or that the run is interrupted.
///
/// A call that throws leaves requests that point into its caller's memory. So from then on MPI is
/// never asked to make progress, and every call throws.
class MpiRuntime {
 public:
  using Requests = std::vector<MPI_Request>;

  explicit MpiRuntime(std::function<bool()> interrupted);

  const Mpi& mpi() const { return mpi_; }
  void check(int code) const;

  /// Runs `calls` with no other thread inside MPI.
  void locked(const std::function<void()>& calls);
  /// Waits for the requests that `post` begins.
  void complete(const std::function<void(Requests&)>& post);
  void abort();

  /// For the root to ask while it computes. Cheap.
  bool should_stop();
  /// What another rank has told the root.
  std::optional<Error> failure_elsewhere();
  /// Any rank but the root may call this once, and must then stay for a while.
  void tell_root(const Error& error);

 private:
  // The caller of these must hold the lock.
  void poll_failure();
  void throw_if_over();

  Mpi mpi_;
  std::function<bool()> interrupted_;
  int rank_ = 0;
  Stopwatch clock_;
  std::atomic<double> next_poll_ = 0;

  std::mutex mutex_;
  bool is_aborted_ = false;
  std::optional<Error> failure_;
  double failed_at_ = 0;
  std::string failure_message_;
};

}  // namespace tilewise
