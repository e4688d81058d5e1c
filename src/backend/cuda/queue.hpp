#pragma once

#include <utility>

#include "backend/cuda/stream.hpp"
#include "backend/device.hpp"

struct cudnnContext;
struct cublasContext;

namespace tilewise::cuda {

/// The stream on which a network's layers run, with what they allocate and the libraries' handles.
class Queue : public Stream {
 public:
  Queue(const Gpu& gpu, Budget& budget) : Stream(gpu), budget_(budget) {}

  /// Freeing the memory first waits for the stream.
  std::shared_ptr<std::byte> allocate(Index bytes) const;
  /// Copies bytes from any host memory, before it returns.
  void upload_sync(std::span<const std::byte> bytes, Address to) const;

  // Null until a layer needs them.
  std::shared_ptr<cudnnContext> cudnn_handle;
  std::shared_ptr<cublasContext> cublas_handle;

 private:
  Budget& budget_;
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
    if (!is_counting()) queue_->upload_sync(std::as_bytes(std::span(values)), to.address);
  }
  template <class T>
  Pointer<T> put(const std::vector<T>& values) {
    const Pointer<T> to = allocate<T>(std::ssize(values));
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

/// The fixed overhead of launching a kernel.
inline constexpr double kSecondsPerLaunch = 4e-6;

}  // namespace tilewise::cuda
