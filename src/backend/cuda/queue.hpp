#pragma once

#include <utility>

#include "backend/cuda/stream.hpp"
#include "backend/device.hpp"
#include "pipeline/job.hpp"
#include "threads/object_pool.hpp"

struct cudnnContext;
struct cublasContext;

namespace tilewise::cuda {

/// The stream on which a network's layers run, with what they allocate and the libraries' handles.
class Queue : public Stream {
 public:
  /// Each is null until a layer needs it. They take milliseconds to make, so the process keeps them
  /// for later queues.
  struct Libraries {
    cudnnContext* cudnn = nullptr;
    cublasContext* cublas = nullptr;
  };

  Queue(const Gpu& gpu, Job& job);
  Queue(const Queue&) = delete;
  ~Queue() { drain(); }

  Job& job() const { return job_; }
  Libraries& libraries() const { return *libraries_; }
  /// Freeing the memory first waits for the stream. If the job's budget `is_pooling`, a freed block
  /// serves the next allocation of its size, as long as it does not raise this queue's peak.
  std::shared_ptr<std::byte> allocate(Index bytes) const;

 private:
  struct Blocks;

  Job& job_;
  ObjectPool<Libraries>::Handle libraries_;
  std::shared_ptr<Blocks> blocks_;
};

/// A layer's constants, in one allocation. Make the same calls twice: on an instance that counts
/// their bytes, and then on one that stores them.
class Constants {
 public:
  /// This instance only counts bytes.
  Constants() = default;
  Constants(const Queue& queue, Index bytes) : queue_(&queue), memory_(queue.allocate(bytes)) {}

  /// The driver gives whole pages to all but small allocations.
  Index bytes() const { return bytes_ > kMiB ? round_up(bytes_, 2 * kMiB) : bytes_; }
  bool is_counting() const { return queue_ == nullptr; }

  /// Returns uninitialised memory that the caller or a kernel will fill.
  template <class T>
  Pointer<T> allocate(Index count) {
    constexpr Index kAlignment = 256;
    return {address_of(memory_.get()) +
            std::exchange(bytes_, bytes_ + round_up(count * Index{sizeof(T)}, kAlignment))};
  }
  template <class T>
  void write(Pointer<T> to, const std::vector<T>& values) const {
    const auto bytes = std::as_bytes(std::span(values));
    if (!is_counting()) queue_->upload(bytes.data(), to.address, std::ssize(bytes));
  }
  /// A whole vector can be loaded from any of the values.
  template <class T>
  Pointer<T> put(const std::vector<T>& values) {
    const Pointer<T> to = allocate<T>(std::ssize(values) + kLanes);
    write(to, values);
    return to;
  }

 private:
  const Queue* queue_ = nullptr;
  std::shared_ptr<std::byte> memory_;
  Index bytes_ = 0;
};

using Inputs = std::span<const View>;

/// The functions of a Kernel. The Queue must outlive them.
struct Launches {
  std::function<void(Inputs inputs, const View& out, Address workspace)> run;
  std::function<void()> reset;  ///< This and the next two are set only for a reduction.
  std::function<void(const View& out)> finish;
  std::function<PartialSums()> partial_sums;
};

/// The fixed cost of a kernel: its launch, and the time in which it fills and leaves the GPU.
inline constexpr double kSecondsPerLaunch = 1e-5;

}  // namespace tilewise::cuda
