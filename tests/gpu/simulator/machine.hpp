#pragma once

// A GPU, on the host. It takes the place of libcuda, cuDNN and cuBLAS, so the program under test is
// unchanged. It is as unkind as their documentation allows, and aborts on any misuse:
//
// - Its addresses fault if the host follows them, and kernels' accesses are checked against their
//   allocations. Fresh memory, workspaces and the targets of pending copies hold NaNs.
// - Work runs as late as it may, or else at random times, and a launch's threads in a random order.
//
// SIMULATED_GPU in the environment changes it:
//
// - "none", "old" and "old-driver" are what a user's machine may lack.
// - "breakable": launches fail while the working folder has a file called "broken".
// - "unfused" and "no-engines": cuDNN has no engine for a fused graph, or none at all.
// - "h100": it has an H100's rates, and the real cuDNN checks each graph and ranks the engines.
// - "h100-dry": as that, but no work runs, so that the calls of a large job can be counted.
//
// If SIMULATED_COUNTS names a file, the process writes the counts of its probe there, as JSON.

#include <deque>
#include <functional>
#include <map>
#include <mutex>
#include <random>
#include <vector>

#include "backend/cuda/kernels/all.hpp"
#include "probe.hpp"

#pragma GCC visibility push(default)
#include <cublas_v2.h>
#include <cuda.h>
#include <cudnn.h>
#pragma GCC visibility pop

struct CUstream_st {
  std::deque<std::function<void()>> pending;
  tilewise::Index done = 0;
};

namespace tilewise::cuda {

inline constexpr std::byte kPoison{0xFF};

struct Machine {
  static Machine& get();
  static bool is_set(std::string_view setting);
  static bool is_h100() { return is_set("h100") || is_set("h100-dry"); }

  Address allocate(Index bytes);
  void release(Address address);
  /// Null names the default stream.
  CUstream_st& stream(CUstream handle);
  void run_until(CUstream_st& stream, Index done);
  void drain(CUstream_st& stream) { run_until(stream, stream.done + std::ssize(stream.pending)); }
  void drain_all();
  void run_some();

  std::recursive_mutex mutex;
  SimulatorProbe probe;
  std::mt19937 random{0};
  std::vector<std::vector<std::byte>> blocks;
  std::vector<Index> sizes;  ///< By block.
  const bool is_dry = is_set("h100-dry");
  std::map<const std::byte*, Index> pinned;
  std::deque<CUstream_st> streams{1};
};

/// How many contexts the thread has pushed.
extern thread_local int contexts;

/// Runs the body of one of the libraries' calls.
template <class Status, class Body>
Status call(Status failure, Body body, bool needs_context = true) {
  Machine& machine = Machine::get();
  const std::lock_guard lock(machine.mutex);
  expect(contexts > 0 || !needs_context, "a call has no current context");
  const bool fails = machine.probe.calls_to_failure == 0;
  if (machine.probe.calls_to_failure >= 0) --machine.probe.calls_to_failure;
  if (fails) return failure;
  machine.run_some();
  if constexpr (std::is_void_v<decltype(body(machine))>) {
    body(machine);
    return Status{};
  } else {
    return body(machine);
  }
}

/// As the tensor cores read a float.
inline float as_tf32(float value) {
  return std::bit_cast<float>(std::bit_cast<std::uint32_t>(value) & 0xFFFF'E000);
}

}  // namespace tilewise::cuda
