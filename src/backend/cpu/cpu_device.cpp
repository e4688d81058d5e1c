#include "backend/cpu/cpu_device.hpp"

#include "backend/cpu/direct_convolution.hpp"
#include "backend/cpu/light_kernels.hpp"
#include "backend/cpu/pixel_kernels.hpp"
#include "backend/cpu/resident.hpp"
#include "backend/cpu/winograd.hpp"
#include "core/grid.hpp"
#include "core/job.hpp"

namespace tilewise::cpu {
namespace {

// A copy is shared between threads in pieces of this size.
constexpr Index kCopyPieceBytes = 128 * kKiB;

class CpuDevice final : public Device {
 public:
  explicit CpuDevice(Job& job) : job_(job) {}

  Place place() const override { return Place::host; }
  Budget& budget() override { return job_.budget(); }

  std::shared_ptr<std::byte> allocate(Index bytes) override {
    const auto buffer = std::make_shared<Buffer>(allocate_resident(job_, bytes));
    return {buffer, buffer->data()};
  }

  void copy(const View& from, const View& to) override {
    const Box both = intersect(from.box, to.box);
    const Index pixels = std::max<Index>(kCopyPieceBytes / from.pixel_bytes(), 1);
    const Grid pieces(both, {1, ceil_div(pixels, std::max<Index>(both[kX].size(), 1)), pixels},
                      both.origin());
    job_.parallel_for(pieces.size(),
                      [&](Index i, int) { convert_pixels(from, to.crop(pieces[i])); });
  }

  void clear(std::byte* memory, Index bytes) override { std::fill_n(memory, bytes, std::byte{}); }

  void warp(const Warp& warp, const View& source, const View& out) override {
    if (suits_bilinear_u8(warp, source)) return warp_bilinear_u8(warp, source, out);
    warp_any(warp, source, out);
  }

  void recolour(std::span<const Recolour> steps, const View& source, const View& out) override {
    cpu::recolour(steps, source, out);
  }

  void blur(const Blur& filter, const View& source, const View& out,
            std::byte* workspace) override {
    cpu::blur(filter, source, out, workspace);
  }

  void synchronize() override {}

  std::vector<Method> methods(const Layer& layer) override {
    const auto* convolution = std::get_if<Convolution>(&layer.op);
    if (convolution == nullptr) return {light_method(layer, job_.threads())};
    std::vector<Method> found = {direct_method(*convolution, job_.threads())};
    if (suits_winograd(*convolution))
      found.push_back(winograd_method(*convolution, job_.threads()));
    return found;
  }

  std::unique_ptr<Kernel> prepare(const Layer& layer, Algorithm algorithm) override {
    const auto* convolution = std::get_if<Convolution>(&layer.op);
    if (convolution == nullptr) return prepare_light(job_, layer);
    if (algorithm == Algorithm::winograd) return prepare_winograd(job_, *convolution);
    return prepare_direct(job_, *convolution);
  }

 private:
  Job& job_;
};

}  // namespace

std::unique_ptr<Device> make_device(Job& job) { return std::make_unique<CpuDevice>(job); }

}  // namespace tilewise::cpu
