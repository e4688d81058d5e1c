#include "backend/cuda/cuda_device.hpp"

#include "backend/cuda/gpu.hpp"
#include "backend/cuda/layers/algorithms.hpp"
#include "backend/cuda/staging_stream.hpp"
#include "base/error.hpp"
#include "base/grid.hpp"
#include "pipeline/job.hpp"
#include "platform/machine.hpp"

namespace tilewise::cuda {
namespace {

constexpr Index kLargestDefault = 16 * kGiB;
// A copy is divided between threads in pieces of this size.
constexpr Index kMovePieceBytes = kMiB;

// There are twice as many streams as threads, since a data loader's threads may need some too.
Index staging_streams_for(int threads) { return std::min(2 * threads, StagingStream::kMaxStreams); }

// NVIDIA's libraries take host memory when they are first used, and only measuring tells how much.
std::atomic<Index> library_growth = 0;

// The size is rounded up, so that the minimum budget is the same from run to run.
Index library_bytes() { return round_up(library_growth, 32 * kMiB); }

// Calls `load`, and if the job's budget is the process's, sets aside what that grew by.
void counting_growth(Job& job, const std::function<void()>& load) {
  if (!job.resources().whole_process) return load();
  const Index counted = library_bytes();
  const Index before = peak_resident_bytes();
  load();
  library_growth += peak_resident_bytes() - before;
  if (job.device_budget() != nullptr) job.budget().reserve(library_bytes() - counted);
}

class LaunchingKernel final : public Kernel {
 public:
  LaunchingKernel(Queue& queue, const Layer& layer, const AlgorithmInfo& info)
      : constants_(queue, info.prepared_bytes),
        launches_(launches_for(queue, layer, info.algorithm, constants_)) {}

  void run(const KernelCall& call) const override {
    launches_.run(call.inputs, call.output, address_of(call.workspace));
  }
  void reset() override {
    if (launches_.reset) launches_.reset();
  }
  void finish(const View& output) override {
    if (launches_.finish) launches_.finish(output);
  }
  PartialSums partial_sums() const override { return launches_.partial_sums(); }

 private:
  Constants constants_;
  Launches launches_;
};

class CudaDevice final : public Device {
 public:
  CudaDevice(Job& job, int number) : job_(job), gpu_(Gpu::numbered(number)) {
    if (job.device_budget() != nullptr) return;
    const Index staging_streams = staging_streams_for(job.threads());
    job.open_device_budget(requirements_of(job.resources(), number).device_memory)
        .reserve(staging_streams * (StagingStream::kBytes + kBlockBytes));
    if (job.resources().whole_process)
      job.budget().reserve(staging_streams * StagingStream::kBytes + library_bytes());
  }

  std::string name() const override { return gpu_.name(); }
  MemorySpace memory_space() const override { return MemorySpace::device; }
  DType storage_type(Precision precision) const override { return operand_type_of(precision); }
  Index piece_bytes() const override { return kBlockBytes / 2; }
  Budget& budget() override { return *job_.device_budget(); }
  std::optional<double> seconds_per_byte() const override { return 1 / gpu_.bytes_per_second(); }

  std::shared_ptr<std::byte> allocate(Index bytes) override { return queue().allocate(bytes); }
  std::shared_ptr<std::byte> acquire_tile_memory(Index bytes) override {
    return acquire_tile_block(gpu_, bytes);
  }

  void copy(const View& from, const View& to) override {
    launch_copy(queue(), Domain::of(to.crop(from.box)), Tensor::of(from), Tensor::of(to));
  }
  void clear(std::byte* memory, Index bytes) override { queue().clear(address_of(memory), bytes); }
  Event record_event() override { return queue().record_event(); }
  void synchronize() override { queue().synchronize(); }
  void synchronize_device() override { gpu_.synchronize(); }
  AllReduce make_all_reduce(ProcessGroup& group, Index most) override {
    return nccl_all_reduce(gpu_, budget(), group, most);
  }

  void copy_sync(const View& from, const View& to) override {
    const Box both = intersect(from.box, to.box);
    if (both.empty()) return;
    // Whole rows of a dense view are dense, and so need no kernel.
    Extent piece = both.extent();
    for (const int a : kAxes) {
      const Index others = volume(piece) / piece[a] * to.batch * to.pixel_bytes();
      piece[a] = std::clamp<Index>(kMovePieceBytes / others, 1, piece[a]);
    }
    const Grid pieces(both, piece, both.origin());
    job_.parallel_for(pieces.size(),
                      [&](Index i, int) { cuda::copy_sync(gpu_, from, to.crop(pieces[i])); });
  }
  void fill(const View& out, const Pixel& pixel) override {
    if (out.space == MemorySpace::host) return fill_pixels(out, pixel);
    cuda::fill(gpu_, out, pixel);
  }
  bool has_nan(const View& pixels) override { return cuda::has_nan(gpu_, pixels); }
  void warp(const Warp& warp, const View& source, const View& out) override {
    cuda::warp(gpu_, warp, source, out);
  }
  void recolour(std::span<const Recolour> operations, const View& source,
                const View& out) override {
    cuda::recolour(gpu_, operations, source, out);
  }
  void blur(const Blur& filter, const View& source, const View& out,
            std::byte* /*workspace*/) override {
    cuda::blur(gpu_, filter, source, out);
  }

  std::vector<AlgorithmInfo> algorithms(const Layer& layer) override {
    std::vector<AlgorithmInfo> found;
    counting_growth(job_, [&] { found = algorithms_for(queue(), layer); });
    return found;
  }
  std::unique_ptr<Kernel> prepare(const Layer& layer, Algorithm algorithm) override {
    const std::vector<AlgorithmInfo> all = algorithms(layer);
    const auto info = std::ranges::find(all, algorithm, &AlgorithmInfo::algorithm);
    ensure(info != all.end(), "a layer is prepared for one of its methods");
    return std::make_unique<LaunchingKernel>(queue(), layer, *info);
  }

 private:
  // The queue is made on first use, as readers that only warp or recolour never need one.
  Queue& queue() {
    std::call_once(has_queue_, [this] { queue_.emplace(gpu_, job_); });
    return *queue_;
  }

  Job& job_;
  const Gpu& gpu_;
  std::once_flag has_queue_;
  std::optional<Queue> queue_;
};

}  // namespace

int count_gpus() { return Gpu::count(); }

GpuRequirements requirements_of(const Resources& resources, int number) {
  GpuRequirements needs = {resources.device_memory,
                           staging_streams_for(resources.threads) * StagingStream::kBytes};
  if (needs.device_memory > 0) return needs;
  // The default is rounded coarsely, so that plans do not change with other processes' use.
  const auto half =
      static_cast<size_t>(Gpu::numbered(number).free_bytes() / 2 / resources.processes);
  needs.device_memory = std::min(static_cast<Index>(std::bit_floor(half)), kLargestDefault);
  return needs;
}

std::unique_ptr<Device> make_device(Job& job, int number) {
  counting_growth(job, [&] { Gpu::numbered(number); });
  return std::make_unique<CudaDevice>(job, number);
}

}  // namespace tilewise::cuda
