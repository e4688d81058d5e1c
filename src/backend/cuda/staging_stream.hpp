#pragma once

#include <optional>

#include "backend/cuda/stream.hpp"
#include "memory/budget.hpp"

namespace tilewise::cuda {

/// One round trip of pixels to a GPU, on the calling thread. It takes a stream, a pinned buffer and
/// a device buffer from a pool, so the transfers of several threads overlap each other and their
/// decoding.
///
/// Call `put` for all that a kernel needs, launch it, and call `finish`.
class StagingStream {
 public:
  static constexpr Index kBytes = 4 * kMiB;
  /// The process has at most this many for each GPU, and keeps them. Further threads wait.
  static constexpr int kMaxStreams = 16;

  /// Returns how much of `kBytes` these bytes, or this view, would take.
  static Index bytes_for(Index bytes) { return round_up(bytes, kAlignment); }
  static Index bytes_for(const View& view);

  explicit StagingStream(const Gpu& gpu);
  StagingStream(const StagingStream&) = delete;
  ~StagingStream();

  template <class T>
  Pointer<T> put(std::span<const T> values) {
    const auto copy = [&](std::byte* to) { std::ranges::copy(std::as_bytes(values), to); };
    return {put(std::ssize(values) * Index{sizeof(T)}, copy)};
  }
  /// `fill` writes the bytes.
  Address put(Index bytes, auto fill) {
    const Index at = take(bytes);
    fill(host(at));
    unsent_ = hull(unsent_, {at, used_});
    return address(at);
  }
  /// Pixels that are on the GPU already stay where they are.
  Tensor put(const View& pixels);
  /// Returns the tensor that a kernel should write, for `finish` to fill this view.
  Tensor target(const View& out);
  /// Returns a tensor that stays on the GPU.
  Tensor scratch(DType dtype, int channels, const Box& box);

  template <class Body>
  void launch(const Domain& domain, const Body& body) {
    send().launch(domain, body);
  }
  /// Copies between two views of one type and box, without a kernel. The one on the GPU is dense.
  void transfer(const View& from, const View& to);
  /// Waits for the work.
  void finish();

 private:
  static constexpr Index kAlignment = 256;
  struct Slot;
  struct Pool;

  Index take(Index bytes);
  View take_like(const View& view);
  std::byte* host(Index at) const;
  Address address(Index at) const;
  Tensor mirror_of(const View& pinned) const;
  const Stream& send();

  Pool& pool_;
  std::unique_ptr<Slot> slot_;
  Index used_ = 0;
  Interval unsent_;
  struct Download {
    Address from;
    View pinned;
    View to;
  };
  std::optional<Download> download_;
  bool is_finished_ = false;
};

}  // namespace tilewise::cuda
