#include "backend/cpu/cpu_device.hpp"

#include <hwy/targets.h>

#include "backend/common/fixed_point.hpp"
#include "backend/cpu/conv/algorithms.hpp"
#include "backend/cpu/image/pixel_kernels.hpp"
#include "backend/cpu/layers/kernels.hpp"
#include "backend/cpu/prefault.hpp"
#include "backend/host_kernels.hpp"
#include "base/error.hpp"
#include "base/grid.hpp"
#include "distributed/process_group.hpp"
#include "pipeline/job.hpp"
#include "platform/machine.hpp"

namespace tilewise::cpu {
namespace {

// A copy is shared between threads in pieces of this size.
constexpr Index kCopyPieceBytes = 128 * kKiB;

class CpuDevice final : public Device {
 public:
  explicit CpuDevice(Job& job) : job_(job) {}

  std::string name() const override { return text("{}, {}", processor_name(), simd_target()); }
  MemorySpace memory_space() const override { return MemorySpace::host; }
  std::optional<double> seconds_per_byte() const override { return std::nullopt; }
  DType storage_type(Precision /*precision*/) const override { return DType::f32; }
  Index piece_bytes() const override { return cache_sizes().l2 / 2; }
  Budget& budget() override { return job_.budget(); }

  std::shared_ptr<std::byte> allocate(Index bytes) override {
    const auto buffer = std::make_shared<Buffer>(
        job_.budget().allocate_cached(bytes, {}, std::bind_front(prefault, std::cref(job_))));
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

  Event record_event() override {
    return [] {};
  }
  void synchronize() override {}

  void copy_sync(const View& from, const View& to) override { copy(from, to); }
  void fill(const View& out, const Pixel& pixel) override { fill_pixels(out, pixel); }

  void warp(const Warp& warp, const View& source, const View& out) override {
    if (fixed_point::supports(warp, source)) return warp_bilinear_u8(warp, source, out);
    warp_any(warp, source, out);
  }

  void recolour(std::span<const Recolour> operations, const View& source,
                const View& out) override {
    cpu::recolour(operations, source, out);
  }

  void blur(const Blur& filter, const View& source, const View& out,
            std::byte* workspace) override {
    cpu::blur(filter, source, out, workspace);
  }

  bool has_nan(const View& pixels) override {
    return may_hold_invalid(Validity({.dtype = DType::f32}), pixels);
  }

  std::shared_ptr<std::byte> acquire_tile_memory(Index /*bytes*/) override { return nullptr; }
  void synchronize_device() override {}
  AllReduce make_all_reduce(ProcessGroup& group, Index /*most*/) override {
    return [&group](std::span<float> values) { group.all_reduce(values); };
  }

  std::vector<AlgorithmInfo> algorithms(const Layer& layer) override {
    if (layer.precision == Precision::bf16 && !has_bf16()) {
      throw SystemError(option("precision", "bf16"),
                        "this needs AVX-512 BF16, which this processor lacks")
          .with_hint("use fp32");
    }
    if (layer.precision == Precision::tf32 || layer.precision == Precision::fp16)
      throw UsageError(option("precision", name_of(layer.precision)), "this needs {}",
                       option("device", "cuda"));
    if (is_one_of<ConvBackwardWeights>(layer.op))
      return weight_gradient_algorithms(layer, job_.threads());
    const auto* op = std::get_if<Convolution>(&layer.op);
    if (op == nullptr) return {memory_bound_algorithm(layer, job_.threads())};
    std::vector<AlgorithmInfo> found = {direct_algorithm(layer)};
    std::ranges::copy(gemm_algorithms(*op, layer.precision), std::back_inserter(found));
    std::ranges::copy(winograd_algorithms(*op, layer.precision), std::back_inserter(found));
    std::ranges::copy(planar_algorithms(*op), std::back_inserter(found));
    add_unpacked_algorithm(layer, found);
    return found;
  }

  std::unique_ptr<Kernel> prepare(const Layer& layer, Algorithm algorithm) override {
    if (algorithm == kUnpacked) return prepare_unpacked(layer.op);
    if (is_one_of<ConvBackwardWeights>(layer.op))
      return prepare_weight_gradient(job_, layer, algorithm);
    const auto* op = std::get_if<Convolution>(&layer.op);
    if (op == nullptr) return prepare_memory_bound(job_, layer);
    if (auto kernel = prepare_winograd(job_, *op, algorithm)) return kernel;
    if (auto kernel = prepare_gemm(job_, *op, algorithm)) return kernel;
    if (auto kernel = prepare_planar(job_, *op, algorithm)) return kernel;
    return prepare_direct(job_, *op);
  }

 private:
  Job& job_;
};

}  // namespace

std::unique_ptr<Device> make_device(Job& job) { return std::make_unique<CpuDevice>(job); }

std::string simd_target() {
  const int64_t usable = hwy::SupportedTargets() & HWY_TARGETS;
  return hwy::TargetName(usable & -usable);  // Better targets have lower bits.
}

bool has_bf16() {
#ifdef __x86_64__
  if (simd_target() == hwy::TargetName(HWY_AVX3)) return __builtin_cpu_supports("avx512bf16") != 0;
#endif
  return emulates_bf16;
}

}  // namespace tilewise::cpu
