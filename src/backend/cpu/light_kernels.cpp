#include "backend/cpu/light_kernels.hpp"

#include <cmath>

#include "backend/cpu/sharing.hpp"
#include "backend/cpu/speeds.hpp"
#include "backend/cpu/statistic_kernels.hpp"
#include "core/fail.hpp"
#include "core/grid.hpp"
#include "core/job.hpp"

namespace tilewise::cpu {
namespace {

constexpr Index kTaskBytes = 64 * kKiB;
// Bounds the tables of a resampling, however wide the strip.
constexpr Index kLongestRun = 2048;

// Cuts a view into pieces that are worth handing to a thread.
Grid tasks_of(const View& view) {
  const Index pixels = std::clamp<Index>(kTaskBytes / view.pixel_bytes(), 1, kLongestRun);
  return {view.box, {1, ceil_div(pixels, view.width()), pixels}, view.box.origin()};
}

// Calls `visit(sample, box, worker)` for all of a view, in parallel.
template <class Visit>
void for_each_task(const Job& job, const View& view, Visit visit) {
  share_out(job, view.batch, tasks_of(view), visit);
}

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
              return apply(op_, row(inputs[0]), inputs[1].sample(n).row<float>(0, 0), row(output));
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
    const Index parts = std::min(down, ceil_div(Index{2} * job_.threads(), across));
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

Index statistics_bytes(const Layer& layer, int threads) {
  return Index{threads} * layer.batch * layer.channels * Index{sizeof(double)};
}

class GlobalPoolKernel final : public Kernel {
 public:
  GlobalPoolKernel(Job& job, const GlobalPool& op, const Layer& layer)
      : job_(job),
        op_(op),
        per_worker_(Index{layer.batch} * layer.channels),
        totals_(job.budget().allocate(statistics_bytes(layer, job.threads()))) {}

  void restart() override {
    const double start = op_.kind == GlobalPool::Kind::maximum ? -HUGE_VAL : 0;
    std::fill_n(totals_.as<double>(), job_.threads() * per_worker_, start);
    pixels_ = 0;
  }

  void run(std::span<const View> inputs, const View& output, std::byte* /*workspace*/) override {
    const int channels = output.channels;
    pixels_ += inputs[0].box.volume();
    for_each_task(job_, inputs[0], [&](int n, const Box& box, int worker) {
      double* totals = totals_.as<double>() + worker * per_worker_ + Index{n} * channels;
      for_each_row(box, [&](Index z, Index y) {
        accumulate(op_.kind, Row::of(inputs[0].sample(n), z, y, box[kX]), totals);
      });
    });
    for (int n = 0; n < output.batch; ++n)
      finish(Index{n} * channels, std::span(output.sample(n).row<float>(0, 0), channels));
  }

 private:
  // Over all workers, and `count` channels.
  double total(Index first, Index count = 1) const {
    double result = op_.kind == GlobalPool::Kind::maximum ? -HUGE_VAL : 0;
    for (int worker = 0; worker < job_.threads(); ++worker) {
      for (const double value :
           std::span(totals_.as<double>() + worker * per_worker_ + first, count)) {
        if (op_.kind != GlobalPool::Kind::maximum) {
          result += value / static_cast<double>(pixels_ * count);
        } else if (value > result || std::isnan(value)) {
          result = value;
        }
      }
    }
    return result;
  }

  void finish(Index first, std::span<float> out) const {
    if (op_.kind != GlobalPool::Kind::moments) {
      for (Index c = 0; c < std::ssize(out); ++c) out[c] = static_cast<float>(total(first + c));
      return;
    }
    const Index channels = std::ssize(out) / 2;
    for (Index c = 0; c < channels; c += op_.group) {
      const double mean = total(first + c, op_.group);
      const double variance = std::max(total(first + channels + c, op_.group) - mean * mean, 0.0);
      std::fill_n(&out[c], op_.group, static_cast<float>(mean));
      std::fill_n(&out[channels + c], op_.group,
                  static_cast<float>(1 / std::sqrt(variance + op_.epsilon)));
    }
  }

  const Job& job_;
  const GlobalPool& op_;
  Index per_worker_;
  Index pixels_ = 0;
  Buffer totals_;  // [worker][sample][channel]
};

}  // namespace

Method light_method(const Layer& layer, int threads) {
  const double moved = 2.0 * layer.channels * sizeof(float);
  return {.prepared_bytes =
              std::holds_alternative<GlobalPool>(layer.op) ? statistics_bytes(layer, threads) : 0,
          .seconds_per_pixel = moved / kBytesPerSecond / threads,
          .seconds_per_call = kSecondsPerCall};
}

std::unique_ptr<Kernel> prepare_light(Job& job, const Layer& layer) {
  return std::visit(
      [&]<class Operation>(const Operation& op) -> std::unique_ptr<Kernel> {
        if constexpr (std::is_same_v<Operation, Convolution>) {
          fail(Fault::internal, "a convolution is not a light kernel");
        } else if constexpr (std::is_same_v<Operation, Resample>) {
          return std::make_unique<ResampleKernel>(job, op);
        } else if constexpr (std::is_same_v<Operation, GlobalPool>) {
          return std::make_unique<GlobalPoolKernel>(job, op, layer);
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
