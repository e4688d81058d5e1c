#include "backend/device_array.hpp"

#include "backend/device.hpp"
#include "pipeline/job.hpp"

namespace tilewise {
namespace {

class PixelsOnDevice {
 public:
  PixelsOnDevice(Job& job, const DevicePixels& given)
      : pixels_(given.pixels),
        device_(open_device(job, given.device)),
        are_the_jobs_(gpu_number(given.device) == gpu_number(job.resources().device)) {
    pixels_.view.space = MemorySpace::device;
    if (given.is_external) device_->synchronize_device();
  }

  /// Whether they lie on the job's own GPU.
  bool are_the_jobs() const { return are_the_jobs_; }
  std::optional<View> place_of(const Box& box) const {
    if (!are_the_jobs_ || !pixels_.is_interleaved()) return std::nullopt;
    return pixels_.view.crop(box);
  }

  void read(const View& out) const {
    pair_with(out, [&](const View& own, const View& other) { device_->copy_sync(own, other); });
  }
  void write(const View& in) const {
    pair_with(in, [&](const View& own, const View& other) { device_->copy_sync(other, own); });
  }

 private:
  void pair_with(const View& other, auto visit) const {
    if (pixels_.is_interleaved()) return visit(pixels_.view, other);
    for (int c = 0; c < other.channels; ++c) visit(pixels_.channel(c), other.channel_range(c, 1));
  }

  StridedPixels pixels_;
  std::unique_ptr<Device> device_;
  bool are_the_jobs_;
};

class DeviceReader final : public Reader {
 public:
  DeviceReader(Job& job, const DevicePixels& pixels) : pixels_(job, pixels) {}

  void read(const View& out) override { pixels_.read(out); }
  bool fills_device() const override { return pixels_.are_the_jobs(); }

 private:
  PixelsOnDevice pixels_;
};

class DeviceArray final : public Array {
 public:
  DeviceArray(ArrayInfo info, DevicePixels pixels, std::shared_ptr<const void> owner)
      : Array(std::move(info)), pixels_(std::move(pixels)), owner_(std::move(owner)) {}

  std::unique_ptr<Reader> open(Job& job, const Access& /*access*/) const override {
    return std::make_unique<DeviceReader>(job, pixels_);
  }

 private:
  DevicePixels pixels_;
  std::shared_ptr<const void> owner_;
};

class DeviceSink final : public Sink {
 public:
  DeviceSink(Job& job, const ArrayInfo& info, const DevicePixels& pixels)
      : tile_(default_tile(info)), pixels_(job, pixels) {}

  Layout layout() const override { return {.tile = tile_}; }
  std::optional<View> direct_view(const Box& box) override { return pixels_.place_of(box); }
  void write(const View& pixels) override { pixels_.write(pixels); }

 private:
  Extent tile_;
  PixelsOnDevice pixels_;
};

}  // namespace

ArrayPtr device_array(ArrayInfo info, const DevicePixels& pixels,
                      std::shared_ptr<const void> owner) {
  if (!gpu_number(pixels.device))
    return memory_array(std::move(info), pixels.pixels, std::move(owner));
  return std::make_shared<DeviceArray>(std::move(info), pixels, std::move(owner));
}

std::unique_ptr<Sink> device_sink(Job& job, const ArrayInfo& info, const DevicePixels& pixels) {
  if (!gpu_number(pixels.device)) return std::make_unique<MemorySink>(info, pixels.pixels);
  return std::make_unique<DeviceSink>(job, info, pixels);
}

}  // namespace tilewise
