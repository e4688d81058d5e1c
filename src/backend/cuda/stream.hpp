#pragma once

#include <functional>

#include "backend/cuda/gpu.hpp"
#include "backend/cuda/kernels/all.hpp"

struct CUstream_st;

namespace tilewise::cuda {

/// The values of a box, for some samples.
struct Domain {
  static Domain of(const View& view) { return {{0, view.batch}, view.box, view.channels}; }
  Domain with_channels(Index count) const { return {samples, box, count}; }

  Index count() const { return samples.size() * box.volume() * channels; }
  /// Cut between samples, or else between pixels.
  std::array<Domain, 2> halves() const;
  /// Visits pieces that one launch can number.
  void for_each_piece(const std::function<void(const Sites&)>& visit) const;

  Interval samples;
  Box box;
  Index channels = 1;
};

/// Work that a GPU does in order. It waits for no other stream, not even the default one.
class Stream {
 public:
  /// The kernels of an urgent one start before those that other streams have queued.
  explicit Stream(const Gpu& gpu, bool is_urgent = false);

  const Gpu& gpu() const { return *gpu_; }
  CUstream_st* handle() const { return handle_.get(); }

  template <class Body>
  void launch(const Domain& domain, const Body& body) const {
    static_assert(std::is_trivially_copyable_v<Body>);
    domain.for_each_piece([&](const Sites& sites) { launch(number_of(body), sites, &body); });
  }
  void clear(Address memory, Index bytes) const;
  // These wait unless the host's memory is pinned.
  void upload(const std::byte* from, Address to, Index bytes) const;
  void download(Address from, std::byte* to, Index bytes) const;

  /// A function that waits for the work so far.
  std::function<void()> mark() const;
  void synchronize() const;
  /// For destructors.
  void drain() const noexcept;

 private:
  void launch(KernelNumber kernel, const Sites& sites, const void* body) const;

  const Gpu* gpu_;
  std::shared_ptr<CUstream_st> handle_;
};

}  // namespace tilewise::cuda
