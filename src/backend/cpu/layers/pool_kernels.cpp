#include <cmath>

#include "backend/common/statistics.hpp"
#include "backend/cpu/layers/kernels.hpp"
#include "backend/cpu/layers/partials.hpp"

namespace tilewise::cpu {
namespace {

using Statistic = GlobalPool::Kind;

void write_statistic(const GlobalPool& op, const double* partials, Index count, Index channels,
                     Index pixels, float* out) {
  for (Index c = 0; c < channels; ++c) {
    const bool repeats = op.kind == Statistic::moments && c % op.group != 0;
    out[c] = repeats ? out[c - 1] : pooled_statistic(op, partials, count, channels, pixels, c);
  }
}

class GlobalPoolKernel final : public Kernel {
 public:
  GlobalPoolKernel(Job& job, const GlobalPool& op, const Layer& layer)
      : op_(op), partials_(job, layer) {}

  void reset() override {
    partials_.fill(pool_identity(op_));
    pixels_ = 0;
  }

  void run(const KernelCall& call) const override {
    const std::span<const View> inputs = call.inputs;
    if (call.first_sample == 0) pixels_ += inputs[0].box.volume();
    partials_.add(call, [&](int n, Index z, Index y, Interval columns, double* totals) {
      const auto row = [&](size_t i) { return Row::of(inputs[i].sample(n), z, y, columns); };
      if (op_.kind != Statistic::sum_of_products) return accumulate(op_.kind, row(0), totals);
      accumulate_products(row(0), row(1), inputs.size() > 2 ? row(2).data : nullptr, totals);
    });
  }

  void finish(const View& output) override {
    const int together = op_.across_batch ? output.batch : 1;
    const auto out = [&](int n) { return output.sample(n).row<float>(0, 0); };
    for (int n = 0; n < output.batch; n += together) {
      write_statistic(op_, partials_.of(n, 0), together * partials_.slots(), output.channels,
                      pixels_ * together, out(n));
      for (int k = 1; k < together; ++k) std::copy_n(out(n), output.channels, out(n + k));
    }
  }

  PartialSums partial_sums() const override { return {partials_.all(), pixels_}; }

 private:
  const GlobalPool& op_;
  Partials partials_;
  mutable std::atomic<Index> pixels_ = 0;  // The pixels of one sample.
};

class PlanePoolKernel final : public Kernel {
 public:
  explicit PlanePoolKernel(const PlanePool& op) : op_(op.statistic) {}

  void run(const KernelCall& call) const override {
    const std::span totals(reinterpret_cast<double*>(call.workspace), call.output.channels);
    for_each_sample_row(call.output, [&](int n, Index z, Index) {
      const View plane = call.inputs[0].sample(n).crop(call.inputs[0].box.with(kZ, {z, z + 1}));
      std::ranges::fill(totals, pool_identity(op_));
      for_each_row(plane.box, [&](Index, Index y) {
        accumulate(op_.kind, Row::of(plane, z, y, plane.box[kX]), totals.data());
      });
      write_statistic(op_, totals.data(), 1, call.output.channels, plane.box.volume(),
                      call.output.sample(n).row<float>(z, 0));
    });
  }

 private:
  const GlobalPool& op_;
};

class GlobalArgMaxKernel final : public Kernel {
 public:
  GlobalArgMaxKernel(Job& job, const GlobalArgMax& op, const Layer& layer)
      : op_(op), half_(layer.channels / 2), partials_(job, layer) {}

  void reset() override { partials_.fill(-HUGE_VAL); }

  void run(const KernelCall& call) const override {
    const std::span<const View> inputs = call.inputs;
    partials_.add(call, [&](int n, Index z, Index y, Interval columns, double* best) {
      const Row row = Row::of(inputs[0].sample(n), z, y, columns);
      const Index first = op_.flat_index({z, y, columns.begin});
      for (Index i = 0; i < row.pixels; ++i) {
        for (Index c = 0; c < half_; ++c)
          update_argmax(row[i][c], -static_cast<double>(first + i), best[c], best[half_ + c]);
      }
    });
  }

  void finish(const View& output) override {
    for (int n = 0; n < output.batch; ++n) {
      float* out = output.sample(n).row<float>(0, 0);
      for (Index c = 0; c < half_; ++c) {
        const auto [high, low] = std::div(
            argmax_index(partials_.of(n, 0), partials_.slots(), half_, c), GlobalArgMax::kBase);
        out[c] = static_cast<float>(high);
        out[half_ + c] = static_cast<float>(low);
      }
    }
  }

  PartialSums partial_sums() const override { return {partials_.all()}; }

 private:
  const GlobalArgMax& op_;
  Index half_;
  Partials partials_;
};

}  // namespace

std::unique_ptr<Kernel> prepare_pool(Job& job, const GlobalPool& op, const Layer& layer) {
  return std::make_unique<GlobalPoolKernel>(job, op, layer);
}

std::unique_ptr<Kernel> prepare_pool(Job& /*job*/, const PlanePool& op, const Layer& /*layer*/) {
  return std::make_unique<PlanePoolKernel>(op);
}

std::unique_ptr<Kernel> prepare_pool(Job& job, const GlobalArgMax& op, const Layer& layer) {
  return std::make_unique<GlobalArgMaxKernel>(job, op, layer);
}

}  // namespace tilewise::cpu
