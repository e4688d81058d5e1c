#include "backend/cpu/pool_kernels.hpp"

#include <cmath>

#include "backend/cpu/partials.hpp"
#include "backend/cpu/statistic_kernels.hpp"

namespace tilewise::cpu {
namespace {

using Statistic = GlobalPool::Kind;

double nothing(const GlobalPool& op) { return op.kind == Statistic::maximum ? -HUGE_VAL : 0; }

// Writes the statistic of `pixels` pixels, whose partial results lie one after another.
void write_statistic(const GlobalPool& op, std::span<const double> partials, Index channels,
                     Index pixels, float* out) {
  if (op.kind == Statistic::sum || op.kind == Statistic::products) pixels = 1;
  const auto total = [&](Index first, Index count) {
    double result = nothing(op);
    for (Index at = first; at < std::ssize(partials); at += channels) {
      for (const double value : partials.subspan(at, count)) {
        if (op.kind != Statistic::maximum) {
          result += value / static_cast<double>(pixels * count);
        } else if (value > result || std::isnan(value)) {
          result = value;
        }
      }
    }
    return result;
  };
  if (op.kind != Statistic::moments) {
    for (Index c = 0; c < channels; ++c) out[c] = static_cast<float>(total(c, 1));
    return;
  }
  const Index half = channels / 2;
  for (Index c = 0; c < half; c += op.group) {
    const double mean = total(c, op.group);
    const double variance = std::max(total(half + c, op.group) - mean * mean, 0.0);
    std::fill_n(&out[c], op.group, static_cast<float>(mean));
    std::fill_n(&out[half + c], op.group, static_cast<float>(1 / std::sqrt(variance + op.epsilon)));
  }
}

class GlobalPoolKernel final : public Kernel {
 public:
  GlobalPoolKernel(Job& job, const GlobalPool& op, const Layer& layer)
      : op_(op), partials_(job, layer) {}

  void restart() override {
    partials_.fill(nothing(op_));
    pixels_ = 0;
  }

  void run(std::span<const View> inputs, const View& /*output*/,
           std::byte* /*workspace*/) override {
    pixels_ += inputs[0].box.volume();
    partials_.add(inputs[0], [&](int n, Index z, Index y, Interval columns, double* totals) {
      const auto row = [&](size_t i) { return Row::of(inputs[i].sample(n), z, y, columns); };
      if (op_.kind != Statistic::products) return accumulate(op_.kind, row(0), totals);
      accumulate_products(row(0), row(1), inputs.size() > 2 ? row(2).data : nullptr, totals);
    });
  }

  void finish(const View& output) override {
    const int together = op_.across_batch ? output.batch : 1;
    const auto out = [&](int n) { return output.sample(n).row<float>(0, 0); };
    for (int n = 0; n < output.batch; n += together) {
      write_statistic(op_, {partials_.of(n, 0), partials_.of(n + together, 0)}, output.channels,
                      pixels_ * together, out(n));
      for (int k = 1; k < together; ++k) std::copy_n(out(n), output.channels, out(n + k));
    }
  }

 private:
  const GlobalPool& op_;
  Partials partials_;
  Index pixels_ = 0;
};

class PlanePoolKernel final : public Kernel {
 public:
  PlanePoolKernel(Job& job, const PlanePool& op, const Layer& layer)
      : job_(job), op_(op.statistic), partials_(job, layer) {}

  void run(std::span<const View> inputs, const View& output, std::byte* /*workspace*/) override {
    const Index depth = output.box[kZ].size();
    job_.parallel_for(output.batch * depth, [&](Index i, int worker) {
      const auto n = static_cast<int>(i / depth);
      const Index z = output.box[kZ].begin + i % depth;
      const Box plane = inputs[0].box.with(kZ, {z, z + 1});
      const std::span totals(partials_.of(n, worker), output.channels);
      std::ranges::fill(totals, nothing(op_));
      for_each_row(plane, [&](Index, Index y) {
        accumulate(op_.kind, Row::of(inputs[0].sample(n), z, y, plane[kX]), totals.data());
      });
      write_statistic(op_, totals, output.channels, plane.volume(),
                      output.sample(n).row<float>(z, 0));
    });
  }

 private:
  const Job& job_;
  const GlobalPool& op_;
  Partials partials_;
};

// The partial results are each channel's largest value, and then the negative of its pixel's
// number.
class PeakKernel final : public Kernel {
 public:
  PeakKernel(Job& job, const Peak& op, const Layer& layer)
      : op_(op), half_(layer.channels / 2), partials_(job, layer) {}

  void restart() override { partials_.fill(-HUGE_VAL); }

  void run(std::span<const View> inputs, const View& /*output*/,
           std::byte* /*workspace*/) override {
    partials_.add(inputs[0], [&](int n, Index z, Index y, Interval columns, double* best) {
      const Row row = Row::of(inputs[0].sample(n), z, y, columns);
      const Index first = (z * op_.extent[kY] + y) * op_.extent[kX] + columns.begin;
      for (Index i = 0; i < row.pixels; ++i) {
        for (Index c = 0; c < half_; ++c)
          offer(row[i][c], -static_cast<double>(first + i), best + c);
      }
    });
  }

  void finish(const View& output) override {
    for (int n = 0; n < output.batch; ++n) {
      float* out = output.sample(n).row<float>(0, 0);
      for (Index c = 0; c < half_; ++c) {
        double* best = partials_.of(n, 0) + c;
        for (Index slice = 1; slice < partials_.slices(); ++slice)
          offer(partials_.of(n, slice)[c], partials_.of(n, slice)[half_ + c], best);
        const auto [high, low] =
            std::div(std::isinf(best[half_]) ? 0 : static_cast<Index>(-best[half_]), Peak::kBase);
        out[c] = static_cast<float>(high);
        out[half_ + c] = static_cast<float>(low);
      }
    }
  }

 private:
  void offer(double value, double rank, double* best) const {
    if (value > *best || (value == *best && rank > best[half_])) {
      *best = value;
      best[half_] = rank;
    }
  }

  const Peak& op_;
  Index half_;
  Partials partials_;
};

}  // namespace

std::unique_ptr<Kernel> prepare_pool(Job& job, const GlobalPool& op, const Layer& layer) {
  return std::make_unique<GlobalPoolKernel>(job, op, layer);
}

std::unique_ptr<Kernel> prepare_pool(Job& job, const PlanePool& op, const Layer& layer) {
  return std::make_unique<PlanePoolKernel>(job, op, layer);
}

std::unique_ptr<Kernel> prepare_pool(Job& job, const Peak& op, const Layer& layer) {
  return std::make_unique<PeakKernel>(job, op, layer);
}

}  // namespace tilewise::cpu
