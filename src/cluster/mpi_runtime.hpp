#pragma once

#include <atomic>
#include <functional>
#include <mutex>

#include "base/stopwatch.hpp"
#include "cluster/mpi_plugin/interface.hpp"
#include "distributed/process_group.hpp"

namespace tilewise {

/// All of the process's MPI calls go through this. No call blocks inside the library, so a thread
/// that waits for a rank can still learn that one has failed, or that the run is interrupted.
///
/// A call that throws leaves requests that point into its caller's memory. The runtime has then
/// stopped: MPI is never again asked to make progress, and every call throws.
class MpiRuntime {
 public:
  using Handle = TilewiseMpi::Handle;
  using Requests = std::vector<Handle>;

  MpiRuntime(const TilewiseMpi& mpi, std::function<bool()> interrupted);

  const TilewiseMpi& mpi() const { return mpi_; }
  Handle world() const { return world_; }
  void check(int code) const;

  /// Runs `calls` with no other thread inside MPI.
  void locked(const std::function<void()>& calls);
  /// Waits for the requests that `post` begins.
  void complete(const std::function<void(Requests&)>& post);
  /// Stops the runtime after a failure of this rank.
  void abort();

  /// Whether another rank has failed. This is cheap enough to ask while computing.
  bool has_peer_failed();
  /// Each rank calls this once, with the error that ended its run. On the root, it returns the
  /// error to print. On another rank, it returns only if the root has not aborted all ranks in
  /// time.
  Error gather_error(const Error& own);

 private:
  /// An error, small enough for MPI to send eagerly, with no later help from the sender.
  struct ErrorReport {
    Error to_error() const;

    int rank = 0;
    ErrorKind kind = ErrorKind::cancelled;
    std::array<char, 2000> text{};
  };

  // The caller of these three must hold the lock.
  void poll_failure();
  void stop();
  void throw_if_stopped() const;

  const TilewiseMpi& mpi_;
  std::function<bool()> interrupted_;
  Handle world_ = 0;
  int rank_ = 0;
  int size_ = 1;
  Stopwatch clock_;
  std::atomic<double> next_poll_ = 0;
  std::atomic<bool> has_peer_failed_ = false;

  std::mutex mutex_;
  bool is_stopped_ = false;
  ErrorReport in_flight_;
  std::optional<ErrorReport> cause_;  // On the root: the lowest failed rank's error.
};

/// The runtime must outlive the group. The communicator is freed only when MPI ends.
std::unique_ptr<ProcessGroup> make_mpi_group(MpiRuntime& runtime, MpiRuntime::Handle communicator);

}  // namespace tilewise
