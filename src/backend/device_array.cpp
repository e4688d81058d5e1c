#include "backend/device_array.hpp"

#include "backend/device.hpp"
#include "core/job.hpp"

namespace tilewise {
namespace {

class PixelsOnDevice {
 public:
  PixelsOnDevice(Job& job, const StridedPixels& pixels, const std::string& device)
      : pixels_(pixels), device_(open_device(job, device)) {
    pixels_.view.place = Place::device;
    device_->wait_for_others();
  }

  void read(const View& out) const {
    pair_with(out, [&](const View& own, const View& other) { device_->move(own, other); });
  }
  void write(const View& in) const {
    pair_with(in, [&](const View& own, const View& other) { device_->move(other, own); });
  }

 private:
  void pair_with(const View& other, auto visit) const {
    if (pixels_.is_interleaved()) return visit(pixels_.view, other);
    for (int c = 0; c < other.channels; ++c) visit(pixels_.channel(c), other.channel_range(c, 1));
  }

  StridedPixels pixels_;
  std::unique_ptr<Device> device_;
};

class DeviceReader final : public Reader {
 public:
  DeviceReader(Job& job, const StridedPixels& pixels, const std::string& device)
      : pixels_(job, pixels, device),
        is_on_the_jobs_(gpu_number(device) == gpu_number(job.resources().device)) {}

  void read(const View& out) override { pixels_.read(out); }
  bool fills_device(const Box& /*box*/) const override { return is_on_the_jobs_; }

 private:
  PixelsOnDevice pixels_;
  bool is_on_the_jobs_;
};

class DeviceArray final : public Array {
 public:
  DeviceArray(ArrayInfo info, const StridedPixels& pixels, std::string device,
              std::shared_ptr<const void> owner)
      : Array(std::move(info)),
        pixels_(pixels),
        device_(std::move(device)),
        owner_(std::move(owner)) {}

  std::unique_ptr<Reader> open(Job& job, const Access& /*access*/) const override {
    return std::make_unique<DeviceReader>(job, pixels_, device_);
  }

 private:
  StridedPixels pixels_;
  std::string device_;
  std::shared_ptr<const void> owner_;
};

class DeviceSink final : public Sink {
 public:
  DeviceSink(Job& job, const ArrayInfo& info, const StridedPixels& pixels,
             const std::string& device)
      : tile_(default_tile(info)), pixels_(job, pixels, device) {}

  Layout layout() const override { return {.tile = tile_}; }
  void write(const View& pixels) override { pixels_.write(pixels); }

 private:
  Extent tile_;
  PixelsOnDevice pixels_;
};

}  // namespace

ArrayPtr device_array(ArrayInfo info, const StridedPixels& pixels, const std::string& device,
                      std::shared_ptr<const void> owner) {
  if (!gpu_number(device)) return memory_array(std::move(info), pixels, std::move(owner));
  return std::make_shared<DeviceArray>(std::move(info), pixels, device, std::move(owner));
}

std::unique_ptr<Sink> device_sink(Job& job, const ArrayInfo& info, const StridedPixels& pixels,
                                  const std::string& device) {
  if (!gpu_number(device)) return std::make_unique<MemorySink>(info, pixels);
  return std::make_unique<DeviceSink>(job, info, pixels, device);
}

}  // namespace tilewise
