#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "array/view.hpp"
#include "graph/ops/ops.hpp"
#include "image_ops/blur.hpp"
#include "image_ops/recolour.hpp"
#include "image_ops/warp.hpp"
#include "memory/budget.hpp"

namespace tilewise {

class ProcessGroup;
class Job;
struct Resources;

/// The name of one of a device's algorithms. The text lives as long as the program.
using Algorithm = std::string_view;

/// An operator with the whole size of its output, or for a reduction of its first input.
struct Layer {
  const Op& op;
  Extent extent;
  int channels = 0;
  int batch = 1;
  /// The values that it reads from all inputs, for each pixel of its output.
  double values_read = 0;
  Precision precision = Precision::fp32;
  int inputs = 1;
  Extent input_extent{};  ///< The extent of the first input.
  /// The types in which its inputs and then its output are stored. If it is empty, all are f32.
  std::vector<DType> dtypes;
};

/// One algorithm for a layer, and the cost of a call that computes a box of the output.
struct AlgorithmInfo {
  Algorithm algorithm;
  Extent tile{1, 1, 1};      ///< A box costs as much as the tiles that cover it.
  Index prepared_bytes = 0;  ///< Held for as long as the kernel lives.
  Index workspace_per_call = 0;
  Index workspace_per_tile = 0;
  // The times come from an analytical model: formulas, not measurements. On the CPU they are those
  // of one core, whose cache holds the inputs and the output.
  double seconds_per_call = 0;
  double seconds_per_line = 0;  ///< A line is a row of tiles along x.
  double seconds_per_tile = 0;
  double weight_seconds = 0;      ///< A call's extra time if its weights miss that cache.
  double gemm_share = 0;          ///< The fraction of a tile's time that GEMM takes.
  bool is_less_accurate = false;  ///< Its rounding error is several times that of the others.
  /// If set, the algorithm whose calibration scales this one's times.
  Algorithm calibrated_as;

  /// Calls can divide the output channels into so many parts, and each reads only its own weights.
  int max_parts = 1;
  double repeated_share = 0;  ///< The fraction of a tile's time that each of those parts repeats.
  /// A reduction has this many partial results, so only as many boxes can be added at once.
  int slots = 0;
  /// If not 0, a reduction is finished and reset after so many pixels, which bounds its rounding.
  Index pixels_per_flush = 0;

  Index lines(const Extent& box) const {
    return ceil_div(box[kZ], tile[kZ]) * ceil_div(box[kY], tile[kY]);
  }
  Index tiles(const Extent& box) const { return lines(box) * ceil_div(box[kX], tile[kX]); }
  Index workspace_bytes(const Extent& box, int batch) const {
    return workspace_per_call + batch * tiles(box) * workspace_per_tile;
  }
  double seconds(const Extent& box, int batch) const {
    return seconds_per_call + weight_seconds +
           batch * (static_cast<double>(lines(box)) * seconds_per_line +
                    static_cast<double>(tiles(box)) * seconds_per_tile);
  }
};

/// The partial results of a reduction. Each sample has several, each with as many channels as the
/// output.
struct PartialSums {
  std::vector<double> values;
  Index pixels = 0;  ///< For a pool: the number of pixels of one sample.
};

/// The work that fills `output`, or that adds a box to a reduction. The views carry whole-image
/// coordinates, and each input covers what the output needs of it.
struct KernelCall {
  /// Returns this call's range of `count` channels, or of `count` blocks of channels.
  Interval own_part(Index count) const { return part_of(count, part, parts); }

  std::span<const View> inputs;
  View output;
  std::byte* workspace = nullptr;
  int first_sample = 0;  ///< The views may hold only some samples of the batch.
  int part = 0;          ///< See `AlgorithmInfo::max_parts`.
  int parts = 1;
  int slot =
      0;  ///< The partial result to add to. Only the parts of one box may share it at a time.
};

/// A layer with its weights prepared for one algorithm.
class Kernel {
 public:
  virtual ~Kernel() = default;

  /// On the CPU this runs on the calling thread alone, and many threads may call at once. On a GPU
  /// it queues the work.
  virtual void run(const KernelCall& call) const = 0;

  // A reduction's output is zeroed before its first box, and is complete after `finish`. Its sums
  // depend only on the order of each slot's boxes.

  /// Discards a reduction's partial results.
  virtual void reset() {}
  /// Queues the work that completes a reduction.
  virtual void finish(const View& /*output*/) {}
  /// Replaces `finish` for a reduction that continues across ranks. The queue must be idle.
  virtual PartialSums partial_sums() const { return {}; }
};

/// One processor, which may have memory of its own.
class Device {
 public:
  virtual ~Device() = default;

  /// Devices of different speeds have different names.
  virtual std::string name() const = 0;
  /// Where `allocate` puts memory. Kernels take only views of that memory space.
  virtual MemorySpace memory_space() const = 0;
  /// The time to read or write a byte there. It is unset for the host, whose rates are calibrated.
  virtual std::optional<double> seconds_per_byte() const = 0;
  /// The type in which it keeps the tensors between convolutions. See `with_storage_type`.
  virtual DType storage_type(Precision precision) const = 0;
  /// How many bytes of a source one call of `warp` or `recolour` should take: what a core's cache
  /// holds, or what makes a transfer to a GPU worth its overhead.
  virtual Index piece_bytes() const = 0;
  /// The budget that `allocate` and prepared weights are charged to.
  virtual Budget& budget() = 0;
  /// Thread-safe.
  virtual std::shared_ptr<std::byte> allocate(Index bytes) = 0;

  // Asynchronous calls. One thread queues these and kernels. They run in order, but perhaps not
  // until they are waited for. They copy their arguments, and use only the device's memory.

  /// Copies the pixels that both views cover, to the nearest values of the target's type. The views
  /// must not share memory.
  virtual void copy(const View& from, const View& to) = 0;
  virtual void clear(std::byte* memory, Index bytes) = 0;
  /// Calling an event waits for the work that was queued before it, and throws that work's errors.
  using Event = std::function<void()>;
  virtual Event record_event() = 0;
  /// Waits for all queued work, and throws its errors.
  virtual void synchronize() = 0;

  // Synchronous calls. They take views of any memory space, and many threads may call at once. They
  // do not wait for the queue, so queued work must not be using their pixels.

  /// Converts and copies as `copy` does.
  virtual void copy_sync(const View& from, const View& to) = 0;
  virtual void fill(const View& out, const Pixel& pixel) = 0;
  /// `source` covers `Warp::source_box`, and can be read `Pages::kReadSlack` bytes past its end. In
  /// `warp`, `recolour` and `blur`, views of host memory have dense rows.
  virtual void warp(const Warp& warp, const View& source, const View& out) = 0;
  /// Applies the operations, of which there is at least one, to each pixel.
  virtual void recolour(std::span<const Recolour> operations, const View& source,
                        const View& out) = 0;
  /// `source` is exactly `Blur::source_box` of `out`, which is one plane, and may have another
  /// type.
  virtual void blur(const Blur& filter, const View& source, const View& out,
                    std::byte* workspace) = 0;
  /// Whether some of these float32 values are NaN.
  virtual bool has_nan(const View& pixels) = 0;

  /// Returns device memory for a tile between two synchronous calls, or null if there is none. The
  /// same thread must release it, in LIFO order.
  virtual std::shared_ptr<std::byte> acquire_tile_memory(Index bytes) = 0;
  /// Waits for the work that other libraries of the process have queued on the device.
  virtual void synchronize_device() = 0;

  /// Sums floats in host memory over a group whose ranks each have such a device.
  using AllReduce = std::function<void(std::span<float>)>;
  /// Collective. The result is called with at most `max_values` values.
  virtual AllReduce make_all_reduce(ProcessGroup& group, Index max_values) = 0;

  /// Lists the algorithms for a layer. The workspace of the first does not grow with a call. Fails
  /// if the device lacks the precision.
  virtual std::vector<AlgorithmInfo> algorithms(const Layer& layer) = 0;
  /// The layer's operator must outlive the kernel. Meanwhile it may take the algorithm's
  /// `workspace_per_call` on each of the job's threads.
  virtual std::unique_ptr<Kernel> prepare(const Layer& layer, Algorithm algorithm) = 0;
};

/// Opens the device that the job's resources name.
std::unique_ptr<Device> open_device(Job& job);
/// Opens "cpu", "cuda" or "cuda:N". Fails, saying what is missing.
std::unique_ptr<Device> open_device(Job& job, std::string_view name);
/// Returns the N of "cuda:N", or nothing for the CPU.
std::optional<int> gpu_number(std::string_view name);
/// Counts the GPUs that the process can use. Fails, saying what is missing.
int gpu_count();

struct GpuRequirements {
  Index device_memory = 0;  ///< The stated limit, or else the default.
  Index pinned_bytes = 0;   ///< Pinned host memory, which the process keeps.
};
/// Covers all jobs within these resources, which must state their threads. It is zero for the CPU.
GpuRequirements gpu_requirements(const Resources& resources);

inline constexpr std::string_view kPrecisionNames[] = {"fp32", "bf16", "tf32", "fp16", "fast"};
constexpr std::string_view name_of(Precision precision) {
  return kPrecisionNames[static_cast<int>(precision)];
}

}  // namespace tilewise
