#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "backend/blur.hpp"
#include "backend/ops.hpp"
#include "backend/recolour.hpp"
#include "backend/warp.hpp"
#include "core/budget.hpp"
#include "core/view.hpp"

namespace tilewise {

class Group;
class Job;
struct Resources;

/// A device's name for one way to run a layer. It lives as long as the program.
using Algorithm = std::string_view;

/// An operation with the whole size of its output, or for a reduction of its first input.
struct Layer {
  const Op& op;
  Extent extent;
  int channels = 0;
  int batch = 1;
  double values_read = 0;  ///< Of all its inputs, for each pixel of its output.
  Precision precision = Precision::fp32;
  int inputs = 1;
  Extent input_extent{};  ///< Of the first.
};

/// One way to run a layer, and its price for a call that makes a box of the output.
struct Method {
  Algorithm algorithm;
  Extent tile{1, 1, 1};      ///< A box costs as much as the tiles that cover it.
  Index prepared_bytes = 0;  ///< Held for as long as the kernel lives.
  Index workspace_per_call = 0;
  Index workspace_per_tile = 0;
  // By the analytical model, on all of the job's threads.
  double seconds_per_call = 0;
  double seconds_per_line = 0;  ///< Of tiles along x.
  double seconds_per_tile = 0;
  double product_share = 0;      ///< Of a tile's time, in matrix multiplication.
  bool rounds_coarsely = false;  ///< Several times worse than the others of its precision.

  Index lines(const Extent& box) const {
    return ceil_div(box[kZ], tile[kZ]) * ceil_div(box[kY], tile[kY]);
  }
  Index tiles(const Extent& box) const { return lines(box) * ceil_div(box[kX], tile[kX]); }
  Index workspace_bytes(const Extent& box, int batch) const {
    return workspace_per_call + batch * tiles(box) * workspace_per_tile;
  }
  double seconds(const Extent& box, int batch) const {
    return seconds_per_call + batch * (static_cast<double>(lines(box)) * seconds_per_line +
                                       static_cast<double>(tiles(box)) * seconds_per_tile);
  }
};

/// What a reduction has found so far: for each sample, some partial results, which each have as
/// many channels as its output.
struct Subtotals {
  std::vector<double> values;
  Index pixels = 0;  ///< Of one sample, for a pool.
};

/// A layer with its weights prepared for one algorithm.
class Kernel {
 public:
  virtual ~Kernel() = default;

  /// Queues the work that fills `output`. The views carry whole-image coordinates, and each input
  /// covers what the output needs of it.
  virtual void run(std::span<const View> inputs, const View& output, std::byte* workspace) = 0;

  // A reduction's output is zeroed before its first box, and is complete after `finish`. Its sums
  // depend on the boxes and their order, but not on the timing of threads.

  /// Makes a reduction forget the boxes so far.
  virtual void restart() {}
  /// Queues the work that completes a reduction.
  virtual void finish(const View& /*output*/) {}
  /// In place of that, for a pool, a peak or a tally that other ranks have a part in. The queue
  /// must be idle.
  virtual Subtotals subtotals() const { return {}; }
};

/// One processor, which may have memory of its own.
class Device {
 public:
  virtual ~Device() = default;

  /// Tells it from devices of other speeds.
  virtual std::string name() const = 0;
  /// Where `allocate` puts memory. Kernels take only views of this place.
  virtual Place place() const = 0;
  /// To read or write one there. Unset for the host, whose rates are calibrated.
  virtual std::optional<double> seconds_per_byte() const = 0;
  /// What `allocate` and prepared weights are charged to.
  virtual Budget& budget() = 0;
  /// Thread-safe.
  virtual std::shared_ptr<std::byte> allocate(Index bytes) = 0;

  // The queue, which one thread fills with these and with kernels. Work runs in that order, but
  // perhaps not until it is waited for. It copies its arguments, and uses only the device's memory.

  /// Copies the pixels that both views cover, to the nearest values of the target's type. The views
  /// must not share memory.
  virtual void copy(const View& from, const View& to) = 0;
  virtual void clear(std::byte* memory, Index bytes) = 0;
  /// Waits for the work that was queued before the mark was made, and throws its errors.
  using Mark = std::function<void()>;
  virtual Mark mark() = 0;
  /// The same, for all queued work.
  virtual void synchronize() = 0;

  // These take views of any place, are done when they return, and may be called by many threads at
  // once. They do not wait for the queue, so queued work must not be using their pixels.

  /// As `copy`.
  virtual void move(const View& from, const View& to) = 0;
  virtual void fill(const View& out, const Pixel& pixel) = 0;
  /// `source` covers `Warp::source_box`, and can be read `Pages::kReadSlack` bytes past its end.
  /// Here and in the next two, views of the host have dense rows.
  virtual void warp(const Warp& warp, const View& source, const View& out) = 0;
  /// Takes each pixel through the steps, of which there is at least one.
  virtual void recolour(std::span<const Recolour> steps, const View& source, const View& out) = 0;
  /// `source` is just `Blur::source_box` of `out`, which is one plane, and may have another type.
  virtual void blur(const Blur& filter, const View& source, const View& out,
                    std::byte* workspace) = 0;
  /// Whether some of these float32 values are NaN.
  virtual bool holds_nan(const View& pixels) = 0;

  /// Memory apart from the host's, for a tile between two of those calls. Null if there is none.
  /// The same thread gives it back, before what it borrowed earlier.
  virtual std::shared_ptr<std::byte> borrow(Index bytes) = 0;
  /// Waits for what other libraries of the process have queued on the processor.
  virtual void wait_for_others() = 0;

  /// Adds up floats in host memory over a group whose ranks each have such a device.
  using Adder = std::function<void(std::span<float>)>;
  /// Collective. No call of the result has more than `most` values.
  virtual Adder adder(Group& group, Index most) = 0;

  /// The ways to run a layer. The first's workspace does not grow with a call. Fails if the device
  /// lacks the precision.
  virtual std::vector<Method> methods(const Layer& layer) = 0;
  /// The layer's operation must outlive the kernel.
  virtual std::unique_ptr<Kernel> prepare(const Layer& layer, Algorithm algorithm) = 0;
};

/// The device that the job's resources name.
std::unique_ptr<Device> open_device(Job& job);
/// "cpu", "cuda" or "cuda:N". Fails, saying what is missing.
std::unique_ptr<Device> open_device(Job& job, std::string_view name);
/// That N. Nothing for the CPU.
std::optional<int> gpu_number(std::string_view name);
/// Those that the process can use. Fails, saying what is missing.
int gpu_count();

struct GpuNeeds {
  Index device_memory = 0;  ///< As stated, or the default.
  Index pinned_bytes = 0;   ///< Of the host, which the process keeps.
};
/// For all jobs within these resources, which state their threads. Nothing for the CPU.
GpuNeeds gpu_needs(const Resources& resources);

inline constexpr std::string_view kPrecisionNames[] = {"fp32", "bf16", "tf32", "fp16"};
constexpr std::string_view name_of(Precision precision) {
  return kPrecisionNames[static_cast<int>(precision)];
}

}  // namespace tilewise
