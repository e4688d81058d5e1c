#include "backend/cpu/light_kernels.hpp"

#include <cmath>

#include "backend/cpu/pool_kernels.hpp"
#include "backend/cpu/sharing.hpp"
#include "backend/cpu/speeds.hpp"
#include "backend/cpu/statistic_kernels.hpp"
#include "core/fail.hpp"
#include "core/grid.hpp"
#include "core/job.hpp"

namespace tilewise::cpu {
namespace {

template <class Operation>
class PointwiseKernel final : public Kernel {
 public:
  PointwiseKernel(const Job& job, const Operation& op) : job_(job), op_(op) {}

  void run(std::span<const View> inputs, const View& output, std::byte* /*workspace*/) override {
    for_each_task(job_, output, [&](int n, const Box& box, int) {
      for_each_row(box, [&](Index z, Index y) {
        const auto row = [&](const View& view) { return Row::of(view.sample(n), z, y, box[kX]); };
        if constexpr (std::is_same_v<Operation, Binary>) {
          apply(op_, row(inputs[0]), row(inputs[1]), row(output));
        } else {
          if constexpr (std::is_same_v<Operation, Standardize>) {
            if (inputs.size() > 1)
              return apply(op_, row(inputs[0]), inputs[1].sample(n).row<float>(z, y), row(output));
          }
          apply(op_, row(inputs[0]), row(output));
        }
      });
    });
  }

 private:
  const Job& job_;
  const Operation& op_;
};

class ConcatKernel final : public Kernel {
 public:
  explicit ConcatKernel(const Job& job) : job_(job) {}

  void run(std::span<const View> inputs, const View& output, std::byte* /*workspace*/) override {
    for_each_task(job_, output, [&](int n, const Box& box, int) {
      int first = 0;
      for (const View& input : inputs) {
        copy_pixels(input.sample(n),
                    output.sample(n).crop(box).channel_range(first, input.channels));
        first += input.channels;
      }
    });
  }

 private:
  const Job& job_;
};

class ShuffleKernel final : public Kernel {
 public:
  ShuffleKernel(const Job& job, const Shuffle& op) : job_(job), op_(op) {}

  void run(std::span<const View> inputs, const View& output, std::byte* /*workspace*/) override {
    const auto [depth, height, width] = op_.block;
    for_each_task(job_, output, [&](int n, const Box& box, int) {
      const View from = inputs[0].sample(n);
      const View to = output.sample(n);
      for_each_row(box, [&](Index z, Index y) {
        const Index first = (z % depth * height + y % height) * width;
        for (Index x = box[kX].begin; x < box[kX].end; ++x) {
          const float* in = from.at<float>(z / depth, y / height, x / width);
          const int* channels = &op_.channels[(first + x % width) * to.channels];
          std::transform(channels, channels + to.channels, to.at<float>(z, y, x),
                         [&](int c) { return in[c]; });
        }
      });
    });
  }

 private:
  const Job& job_;
  const Shuffle& op_;
};

class ResampleKernel final : public Kernel {
 public:
  ResampleKernel(const Job& job, const Resample& op) : job_(job), op_(op) {}

  void run(std::span<const View> inputs, const View& output, std::byte* /*workspace*/) override {
    const Grid tasks = tasks_of(output);
    const Index across = tasks.counts()[kX];
    const Index down = tasks.size() / across;
    // A task takes several rows if there are enough, as they share its table of columns.
    const Index parts = std::min(down, ceil_div(Index{2} * job_.team(), across));
    share_out(job_, across * parts, [&](Index i, int) {
      const Index column = i / parts;
      const Index part = i % parts;
      const Columns columns = tabulate(tasks[column][kX], inputs[0]);
      for (Index k = down * part / parts; k < down * (part + 1) / parts; ++k) {
        for (int n = 0; n < output.batch; ++n) {
          resample(columns, inputs[0].sample(n), output.sample(n).crop(tasks[k * across + column]));
        }
      }
    });
  }

 private:
  struct Columns {
    std::vector<Tap> taps;
    std::vector<Index> starts = {0};
  };

  Columns tabulate(Interval out, const View& input) const {
    Columns columns;
    for (Index x = out.begin; x < out.end; ++x) {
      op_.axes[kX].append_taps(x, columns.taps);
      columns.starts.push_back(std::ssize(columns.taps));
    }
    const Index stride = input.stride[kX] / Index{sizeof(float)};
    for (Tap& tap : columns.taps) tap.index = (tap.index - input.box[kX].begin) * stride;
    return columns;
  }

  void resample(const Columns& columns, const View& input, const View& output) const {
    std::vector<Tap> planes;
    std::vector<Tap> lines;
    std::vector<RowTap> rows;
    for_each_row(output.box, [&](Index z, Index y) {
      planes.clear();
      lines.clear();
      rows.clear();
      op_.axes[kZ].append_taps(z, planes);
      op_.axes[kY].append_taps(y, lines);
      for (const Tap& plane : planes) {
        for (const Tap& line : lines) {
          rows.push_back({input.row<float>(plane.index, line.index), plane.weight * line.weight});
        }
      }
      resample_row(op_, rows, columns.taps.data(), columns.starts.data(),
                   Row::of(output, z, y, output.box[kX]));
    });
  }

  const Job& job_;
  const Resample& op_;
};

}  // namespace

Method light_method(const Layer& layer, int threads) {
  // Beside moving a value, what it takes to work on one that is read and on one that is written.
  struct Kind {
    Algorithm name;
    double read;
    double written;
  };
  constexpr double kSecondsPerPixel = 1.5e-9;
  constexpr double kSecondsPerLine = 5e-8;
  const auto is = [&]<class... Operations>() {
    return (std::holds_alternative<Operations>(layer.op) || ...);
  };
  Kind kind = {"pointwise", 0, 0};
  if (is.operator()<GlobalPool, PlanePool>()) kind = {"reduce", 0, 0};
  if (is.operator()<Resample>()) kind = {"resample", 5e-11, 1e-10};
  if (is.operator()<Activation>()) kind = {"function", 0, 3e-10};
  if (is.operator()<Shuffle, Softmax, ArgMax, ChannelPool>()) kind = {"across-channels", 5e-10, 0};
  // A global pool's calls are priced by their input.
  const double written = is.operator()<GlobalPool>() ? 0 : layer.channels;
  const double pixel = seconds_to_move((layer.values_read + written) * sizeof(float)) +
                       layer.values_read * kind.read + written * kind.written + kSecondsPerPixel;
  return {.algorithm = kind.name,
          .prepared_bytes = is.operator()<GlobalPool, PlanePool>() ? pool_bytes(layer, threads) : 0,
          .seconds_per_call = kSecondsPerCall,
          .seconds_per_line = kSecondsPerLine / threads,
          .seconds_per_tile = pixel / threads};
}

std::unique_ptr<Kernel> prepare_light(Job& job, const Layer& layer) {
  return std::visit(
      [&]<class Operation>(const Operation& op) -> std::unique_ptr<Kernel> {
        if constexpr (std::is_same_v<Operation, Convolution>) {
          fail(Fault::internal, "a convolution is not a light kernel");
        } else if constexpr (std::is_same_v<Operation, Resample>) {
          return std::make_unique<ResampleKernel>(job, op);
        } else if constexpr (std::is_same_v<Operation, GlobalPool> ||
                             std::is_same_v<Operation, PlanePool>) {
          return prepare_pool(job, op, layer);
        } else if constexpr (std::is_same_v<Operation, Shuffle>) {
          return std::make_unique<ShuffleKernel>(job, op);
        } else if constexpr (std::is_same_v<Operation, Concat>) {
          return std::make_unique<ConcatKernel>(job);
        } else {
          return std::make_unique<PointwiseKernel<Operation>>(job, op);
        }
      },
      layer.op);
}

}  // namespace tilewise::cpu
