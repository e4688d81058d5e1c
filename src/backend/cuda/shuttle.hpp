#pragma once

#include <optional>

#include "backend/cuda/stream.hpp"
#include "core/budget.hpp"

namespace tilewise::cuda {

/// One trip of pixels to a GPU and back, on the calling thread. It borrows a stream, a pinned
/// buffer and its mirror on the GPU, so the trips of several threads overlap each other and their
/// decoding.
///
/// Put in all that a kernel needs, launch it, and `finish`.
class Shuttle {
 public:
  static constexpr Index kBytes = 4 * kMiB;
  /// The process has at most this many for each GPU, and keeps them. Further threads wait.
  static constexpr int kMost = 16;

  /// What it takes of `kBytes` to put in this much, or this view, or to make room for it.
  static Index room_for(Index bytes) { return round_up(bytes, kAlignment); }
  static Index room_for(const View& view);

  explicit Shuttle(const Gpu& gpu);
  Shuttle(const Shuttle&) = delete;
  ~Shuttle();

  template <class T>
  Pointer<T> put(std::span<const T> values) {
    const Index at = take(std::ssize(values) * Index{sizeof(T)});
    std::ranges::copy(std::as_bytes(values), host(at));
    unsent_ = hull(unsent_, {at, used_});
    return {address(at)};
  }
  /// Pixels that are on the GPU already stay where they are.
  Tensor put(const View& pixels);
  /// Where a kernel should write for `finish` to fill this view.
  Tensor target(const View& out);
  /// Room for what stays on the GPU.
  Tensor scratch(DType dtype, int channels, const Box& box);

  template <class Body>
  void launch(const Domain& domain, const Body& body) {
    send().launch(domain, body);
  }
  /// Copies bytes to another place on the GPU.
  void deliver(std::span<const std::byte> bytes, Address to);
  /// Waits for the work.
  void finish();

 private:
  static constexpr Index kAlignment = 256;
  struct Vehicle;
  struct Depot;

  Index take(Index bytes);
  View take_like(const View& view);
  std::byte* host(Index at) const;
  Address address(Index at) const;
  Tensor mirror_of(const View& pinned) const;
  const Stream& send();

  Depot& depot_;
  std::unique_ptr<Vehicle> vehicle_;
  Index used_ = 0;
  Interval unsent_;
  std::optional<std::pair<View, View>> return_;  // From the pinned buffer, to the caller's view.
  bool is_finished_ = false;
};

}  // namespace tilewise::cuda
