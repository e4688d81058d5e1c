#pragma once

#include <functional>

#include "backend/cuda/gpu.hpp"
#include "backend/cuda/kernels/all.hpp"

struct CUstream_st;

namespace tilewise::cuda {

/// The index space of a launch: a range of samples, a box of pixels, and channels.
struct Domain {
  static Domain of(const View& view) { return {{0, view.batch}, view.box, view.channels}; }
  Domain with_channels(Index count) const { return {samples, box, count}; }

  Index count() const { return samples.size() * box.volume() * channels; }
  /// Splits it between samples, or else between pixels.
  std::array<Domain, 2> halves() const;
  /// Visits pieces that are small enough for one launch.
  void for_each_piece(const std::function<void(const IndexRange&)>& visit) const;

  Interval samples;
  Box box;
  Index channels = 1;
};

/// A CUDA stream. It waits for no other stream, not even the default one.
class Stream {
 public:
  /// The kernels of a high-priority stream start before those that other streams have queued.
  explicit Stream(const Gpu& gpu, bool high_priority = false);

  const Gpu& gpu() const { return *gpu_; }
  CUstream_st* handle() const { return handle_.get(); }

  template <class Body>
  void launch(const Domain& domain, const Body& body) const {
    static_assert(std::is_trivially_copyable_v<Body>);
    domain.with_channels(ceil_div(domain.channels, kChannelsPerThread<Body>))
        .for_each_piece(
            [&](const IndexRange& indices) { launch(number_of(body), indices, &body); });
  }
  void clear(Address memory, Index bytes) const;
  // Unless the host's memory is pinned, these two are done with it when they return.
  void upload(const std::byte* from, Address to, Index bytes) const;
  void download(Address from, std::byte* to, Index bytes) const;

  /// Returns a function that waits for the work queued so far.
  std::function<void()> record_event() const;
  void synchronize() const;
  /// Synchronises and ignores errors, for destructors.
  void drain() const noexcept;

 private:
  void launch(KernelNumber kernel, const IndexRange& indices, const void* body) const;

  const Gpu* gpu_;
  std::shared_ptr<CUstream_st> handle_;
};

}  // namespace tilewise::cuda
