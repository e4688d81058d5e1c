#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "backend/cuda/kernels/tensor.hpp"
#include "memory/budget.hpp"

struct CUctx_st;
struct CUfunc_st;

namespace tilewise::cuda {

/// One GPU, with our kernels loaded. It uses the primary context, as PyTorch and CuPy do, so their
/// pointers are valid in it. It lasts as long as the process.
class Gpu {
 public:
  /// Fails, saying what is missing.
  static const Gpu& numbered(int number);
  static int count();

  /// Makes the GPU this thread's current one while it lives.
  class ScopedContext {
   public:
    explicit ScopedContext(const Gpu& gpu);
    ScopedContext(const ScopedContext&) = delete;
    ~ScopedContext();
  };

  int number() const { return number_; }
  const std::string& name() const { return name_; }
  /// The float32 peak, without the tensor cores.
  double macs_per_second() const { return macs_per_second_; }
  double bytes_per_second() const { return bytes_per_second_; }
  Index total_bytes() const { return memory()[1]; }
  Index free_bytes() const { return memory()[0]; }

  /// No queued work may use the memory when it is freed.
  std::shared_ptr<std::byte> allocate(Index bytes) const;
  std::shared_ptr<std::byte> allocate_pinned(Index bytes) const;
  /// Waits for all streams of the process, whoever made them.
  void synchronize() const;
  CUfunc_st* entry(int kernel) const { return entries_[kernel]; }

  /// Returns this GPU's one object of a type. It is never destroyed, as the driver may be gone by
  /// then.
  template <class State>
  State& state() const {
    static std::mutex mutex;
    static auto& all = *new std::map<int, State>;
    const std::lock_guard lock(mutex);
    return all[number_];
  }

  /// Runs `call` with the GPU's context current, for use in a destructor. An error there has been
  /// reported already, or will be by the next call.
  template <class Release>
  void release(Release call) const noexcept {
    if (!enter()) return;
    call();
    leave();
  }

 private:
  explicit Gpu(int number);
  std::array<Index, 2> memory() const;
  bool enter() const noexcept;
  static void leave() noexcept;

  int number_;
  std::string name_;
  double macs_per_second_ = 0;
  double bytes_per_second_ = 0;
  CUctx_st* context_ = nullptr;
  std::vector<CUfunc_st*> entries_;
};

inline constexpr Index kBlockBytes = 4 * kMiB;

/// Returns device memory for `Device::acquire_tile_memory`, or null if there is no room.
/// Each thread allocates from one block in stack order. Blocks are pooled, as freeing one would
/// stall the GPU.
std::shared_ptr<std::byte> acquire_tile_block(const Gpu& gpu, Index bytes);

}  // namespace tilewise::cuda
