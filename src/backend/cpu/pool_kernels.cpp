#include "backend/cpu/pool_kernels.hpp"

#include <cmath>

#include "backend/cpu/sharing.hpp"
#include "backend/cpu/statistic_kernels.hpp"

namespace tilewise::cpu {
namespace {

// A sum or a maximum of each channel, for each sample and each worker.
class Totals {
 public:
  Totals(Job& job, const GlobalPool& op, const Layer& layer)
      : op_(op),
        channels_(layer.channels),
        workers_(job.threads()),
        values_(job.budget().allocate(pool_bytes(layer, workers_))) {}

  Interval all_workers() const { return {0, workers_}; }

  void clear(int sample, Interval workers) const {
    std::fill(of(sample, workers.begin), of(sample, workers.end), nothing());
  }

  void add(int sample, int worker, const View& pixels) const {
    for_each_row(pixels.box, [&](Index z, Index y) {
      accumulate(op_.kind, Row::of(pixels, z, y, pixels.box[kX]), of(sample, worker));
    });
  }

  void finish(int sample, Interval workers, Index pixels, float* out) const {
    if (op_.kind == GlobalPool::Kind::sum) pixels = 1;
    const auto total = [&](Index first, Index count) {
      double result = nothing();
      for (Index worker = workers.begin; worker < workers.end; ++worker) {
        for (const double value : std::span(of(sample, worker) + first, count)) {
          if (op_.kind != GlobalPool::Kind::maximum) {
            result += value / static_cast<double>(pixels * count);
          } else if (value > result || std::isnan(value)) {
            result = value;
          }
        }
      }
      return result;
    };
    if (op_.kind != GlobalPool::Kind::moments) {
      for (Index c = 0; c < channels_; ++c) out[c] = static_cast<float>(total(c, 1));
      return;
    }
    const Index half = channels_ / 2;
    for (Index c = 0; c < half; c += op_.group) {
      const double mean = total(c, op_.group);
      const double variance = std::max(total(half + c, op_.group) - mean * mean, 0.0);
      std::fill_n(&out[c], op_.group, static_cast<float>(mean));
      std::fill_n(&out[half + c], op_.group,
                  static_cast<float>(1 / std::sqrt(variance + op_.epsilon)));
    }
  }

 private:
  double nothing() const { return op_.kind == GlobalPool::Kind::maximum ? -HUGE_VAL : 0; }
  double* of(Index sample, Index worker) const {
    return values_.as<double>() + (sample * workers_ + worker) * channels_;
  }

  const GlobalPool& op_;
  Index channels_;
  int workers_;
  Buffer values_;
};

class GlobalPoolKernel final : public Kernel {
 public:
  GlobalPoolKernel(Job& job, const GlobalPool& op, const Layer& layer)
      : job_(job), batch_(layer.batch), totals_(job, op, layer) {}

  void restart() override {
    for (int n = 0; n < batch_; ++n) totals_.clear(n, totals_.all_workers());
    pixels_ = 0;
  }

  void run(std::span<const View> inputs, const View& output, std::byte* /*workspace*/) override {
    pixels_ += inputs[0].box.volume();
    for_each_task(job_, inputs[0], [&](int n, const Box& box, int worker) {
      totals_.add(n, worker, inputs[0].sample(n).crop(box));
    });
    for (int n = 0; n < output.batch; ++n)
      totals_.finish(n, totals_.all_workers(), pixels_, output.sample(n).row<float>(0, 0));
  }

 private:
  const Job& job_;
  int batch_;
  Totals totals_;
  Index pixels_ = 0;
};

class PlanePoolKernel final : public Kernel {
 public:
  PlanePoolKernel(Job& job, const PlanePool& op, const Layer& layer)
      : job_(job), totals_(job, op.statistic, layer) {}

  void run(std::span<const View> inputs, const View& output, std::byte* /*workspace*/) override {
    const Index depth = output.box[kZ].size();
    job_.parallel_for(output.batch * depth, [&](Index i, int worker) {
      const auto n = static_cast<int>(i / depth);
      const Index z = output.box[kZ].begin + i % depth;
      const View plane = inputs[0].sample(n).crop(inputs[0].box.with(kZ, {z, z + 1}));
      totals_.clear(n, {worker, worker + 1});
      totals_.add(n, worker, plane);
      totals_.finish(n, {worker, worker + 1}, plane.box.volume(),
                     output.sample(n).row<float>(z, 0));
    });
  }

 private:
  const Job& job_;
  Totals totals_;
};

}  // namespace

Index pool_bytes(const Layer& layer, int threads) {
  return Index{threads} * layer.batch * layer.channels * Index{sizeof(double)};
}

std::unique_ptr<Kernel> prepare_pool(Job& job, const GlobalPool& op, const Layer& layer) {
  return std::make_unique<GlobalPoolKernel>(job, op, layer);
}

std::unique_ptr<Kernel> prepare_pool(Job& job, const PlanePool& op, const Layer& layer) {
  return std::make_unique<PlanePoolKernel>(job, op, layer);
}

}  // namespace tilewise::cpu
