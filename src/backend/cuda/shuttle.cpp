#include "backend/cuda/shuttle.hpp"

#include <condition_variable>
#include <map>
#include <mutex>
#include <utility>

#include "core/fail.hpp"

namespace tilewise::cuda {

struct Shuttle::Vehicle {
  Stream stream;
  std::shared_ptr<std::byte> pinned;
  std::shared_ptr<std::byte> mirror;
};

// Streams and pinned memory take milliseconds to make, and a loader runs a job for each sample.
struct Shuttle::Depot {
  static Depot& of(const Gpu& gpu) {
    static std::mutex mutex;
    static auto& all = *new std::map<int, Depot>;  // Never destroyed, as the GPUs are not.
    const std::lock_guard lock(mutex);
    return all[gpu.number()];
  }

  std::unique_ptr<Vehicle> lend(const Gpu& gpu) {
    std::unique_lock lock(mutex);
    returned.wait(lock, [&] { return !idle.empty() || count < kMost; });
    if (idle.empty()) {
      idle.push_back(std::make_unique<Vehicle>(
          Vehicle{Stream(gpu, true), gpu.allocate_pinned(kBytes), gpu.allocate(kBytes)}));
      ++count;
    }
    std::unique_ptr<Vehicle> vehicle = std::move(idle.back());
    idle.pop_back();
    return vehicle;
  }

  void take_back(std::unique_ptr<Vehicle> vehicle) {
    const std::lock_guard lock(mutex);
    idle.push_back(std::move(vehicle));
    returned.notify_one();
  }

  std::mutex mutex;
  std::condition_variable returned;
  std::vector<std::unique_ptr<Vehicle>> idle;
  int count = 0;
};

Index Shuttle::room_for(const View& view) {
  return view.place == Place::host ? room_for(view.batch * view.box.volume() * view.pixel_bytes())
                                   : 0;
}

Shuttle::Shuttle(const Gpu& gpu) : depot_(Depot::of(gpu)), vehicle_(depot_.lend(gpu)) {}

Shuttle::~Shuttle() {
  if (!is_finished_) vehicle_->stream.drain();
  depot_.take_back(std::move(vehicle_));
}

Index Shuttle::take(Index bytes) {
  const Index at = std::exchange(used_, used_ + room_for(bytes));
  ensure(used_ <= kBytes, "a trip fits its buffer");
  return at;
}

std::byte* Shuttle::host(Index at) const { return vehicle_->pinned.get() + at; }
Address Shuttle::address(Index at) const { return address_of(vehicle_->mirror.get()) + at; }

View Shuttle::take_like(const View& view) {
  return View::dense(host(take(room_for(view))), view.dtype, view.channels, view.box, view.batch);
}

Tensor Shuttle::mirror_of(const View& pinned) const {
  Tensor tensor = Tensor::of(pinned);
  tensor.data = address(pinned.data - host(0));
  return tensor;
}

Tensor Shuttle::put(const View& pixels) {
  if (pixels.place == Place::device) return Tensor::of(pixels);
  const View pinned = take_like(pixels);
  copy_pixels(pixels, pinned);
  unsent_ = hull(unsent_, {pinned.data - host(0), used_});
  return mirror_of(pinned);
}

Tensor Shuttle::target(const View& out) {
  if (out.place == Place::device) return Tensor::of(out);
  return mirror_of(return_.emplace(take_like(out), out).first);
}

Tensor Shuttle::scratch(DType dtype, int channels, const Box& box) {
  return mirror_of(take_like(View::dense(nullptr, dtype, channels, box)));
}

const Stream& Shuttle::send() {
  const Interval part = std::exchange(unsent_, {});
  vehicle_->stream.upload(host(part.begin), address(part.begin), part.size());
  return vehicle_->stream;
}

void Shuttle::deliver(std::span<const std::byte> bytes, Address to) {
  std::byte* pinned = host(take(std::ssize(bytes)));
  std::ranges::copy(bytes, pinned);
  vehicle_->stream.upload(pinned, to, std::ssize(bytes));
}

void Shuttle::finish() {
  if (return_) {
    const View& pinned = return_->first;
    vehicle_->stream.download(mirror_of(pinned).data, pinned.data,
                              pinned.batch * pinned.batch_stride);
  }
  vehicle_->stream.synchronize();
  is_finished_ = true;
  if (return_) copy_pixels(return_->first, return_->second);
}

}  // namespace tilewise::cuda
