#include "backend/cuda/staging_stream.hpp"

#include <condition_variable>
#include <mutex>
#include <utility>

#include "base/error.hpp"

namespace tilewise::cuda {

struct StagingStream::Slot {
  Stream stream;
  std::shared_ptr<std::byte> pinned;
  std::shared_ptr<std::byte> mirror;
};

// Streams and pinned memory take milliseconds to make, and a loader runs a job for each sample.
struct StagingStream::Pool {
  std::unique_ptr<Slot> acquire(const Gpu& gpu) {
    std::unique_lock lock(mutex);
    returned.wait(lock, [&] { return !idle.empty() || count < kMaxStreams; });
    if (idle.empty()) {
      idle.push_back(std::make_unique<Slot>(
          Slot{Stream(gpu, true), gpu.allocate_pinned(kBytes), gpu.allocate(kBytes)}));
      ++count;
    }
    std::unique_ptr<Slot> slot = std::move(idle.back());
    idle.pop_back();
    return slot;
  }

  void take_back(std::unique_ptr<Slot> slot) {
    const std::lock_guard lock(mutex);
    idle.push_back(std::move(slot));
    returned.notify_one();
  }

  std::mutex mutex;
  std::condition_variable returned;
  std::vector<std::unique_ptr<Slot>> idle;
  int count = 0;
};

Index StagingStream::bytes_for(const View& view) {
  return view.space == MemorySpace::host
             ? bytes_for(view.batch * view.box.volume() * view.pixel_bytes())
             : 0;
}

StagingStream::StagingStream(const Gpu& gpu)
    : pool_(gpu.state<Pool>()), slot_(pool_.acquire(gpu)) {}

StagingStream::~StagingStream() {
  if (!is_finished_) slot_->stream.drain();
  pool_.take_back(std::move(slot_));
}

Index StagingStream::take(Index bytes) {
  const Index at = std::exchange(used_, used_ + bytes_for(bytes));
  ensure(used_ <= kBytes, "a transfer fits its buffer");
  return at;
}

std::byte* StagingStream::host(Index at) const { return slot_->pinned.get() + at; }
Address StagingStream::address(Index at) const { return address_of(slot_->mirror.get()) + at; }

View StagingStream::take_like(const View& view) {
  return View::dense(host(take(bytes_for(view))), view.dtype, view.channels, view.box, view.batch);
}

Tensor StagingStream::mirror_of(const View& pinned) const {
  Tensor tensor = Tensor::of(pinned);
  tensor.data = address(pinned.data - host(0));
  return tensor;
}

Tensor StagingStream::put(const View& pixels) {
  if (pixels.space == MemorySpace::device) return Tensor::of(pixels);
  const View pinned = take_like(pixels);
  copy_pixels(pixels, pinned);
  unsent_ = hull(unsent_, {pinned.data - host(0), used_});
  return mirror_of(pinned);
}

Tensor StagingStream::target(const View& out) {
  if (out.space == MemorySpace::device) return Tensor::of(out);
  const View pinned = take_like(out);
  download_ = {mirror_of(pinned).data, pinned, out};
  return mirror_of(pinned);
}

Tensor StagingStream::scratch(DType dtype, int channels, const Box& box) {
  return mirror_of(take_like(View::dense(nullptr, dtype, channels, box)));
}

const Stream& StagingStream::send() {
  const Interval part = std::exchange(unsent_, {});
  slot_->stream.upload(host(part.begin), address(part.begin), part.size());
  return slot_->stream;
}

void StagingStream::transfer(const View& from, const View& to) {
  if (to.space == MemorySpace::host) {
    download_ = {address_of(from.data), take_like(to), to};
    return;
  }
  const View pinned = take_like(from);
  copy_pixels(from, pinned);
  slot_->stream.upload(pinned.data, address_of(to.data), pinned.batch * pinned.batch_stride);
}

void StagingStream::finish() {
  if (download_) {
    const View& pinned = download_->pinned;
    slot_->stream.download(download_->from, pinned.data, pinned.batch * pinned.batch_stride);
  }
  slot_->stream.synchronize();
  is_finished_ = true;
  if (download_) copy_pixels(download_->pinned, download_->to);
}

}  // namespace tilewise::cuda
