#include "backend/cpu/conv/panels.hpp"

#include "backend/cpu/conv/prepared_weights.hpp"
#include "backend/cpu/layers/row_kernels.hpp"
#include "platform/machine.hpp"

namespace tilewise::cpu {
namespace {

// Each block of pixels reads a whole panel, which must stay in the L2 cache.
Index max_panel_floats() { return cache_sizes().l2 * 5 / 8 / Index{sizeof(float)}; }

std::vector<Index> taps_by_phase(const Convolution& op) {
  const Extent kernel = op.kernel();
  std::vector<Index> taps;
  for (const Phase& phase : phases_of(op)) {
    for (const Index z : phase[kZ].taps) {
      for (const Index y : phase[kY].taps) {
        for (const Index x : phase[kX].taps) taps.push_back((z * kernel[kY] + y) * kernel[kX] + x);
      }
    }
  }
  return taps;
}

}  // namespace

Panels::Panels(const Convolution& op)
    : ins(op.in_channels() / op.groups),
      rows(volume(op.kernel()) * ins),
      narrow(op.groups == 1 && ins >= cpu.lanes &&
             op.out_channels * direct::kNarrowLanesPerOutput <= cpu.lanes) {
  const Index outs = op.out_channels / op.groups;
  const Index groups_in_vector = cpu.lanes / std::max(ins, outs);
  depthwise = op.groups > 1 && groups_in_vector > 1;
  const Index together = depthwise ? groups_in_vector : 1;
  const Index widest =
      std::clamp<Index>(max_panel_floats() / (rows * cpu.lanes), 2, cpu.panel_vectors);
  for (Index group = 0; group < op.groups; group += together) {
    const Interval all = {group * outs, std::min<Index>(group + together, op.groups) * outs};
    const Index total = ceil_div(all.size(), cpu.lanes);
    const Index count = ceil_div(total, widest);
    // The wider panels come first.
    const auto cut = [&](Index i) {
      return all.begin + (total / count * i + std::min(total % count, i)) * cpu.lanes;
    };
    for (Index i = 0; i < count; ++i)
      list.push_back({intersect({cut(i), cut(i + 1)}, all), group * ins});
    vectors += total;
  }
}

Buffer Panels::prepare(Job& job, const Convolution& op) {
  Buffer weights = prepared_weights(job, op, "direct", weight_bytes(),
                                    [&](const Buffer& fresh) { pack(job, op, starts_in(fresh)); });
  const std::vector<float*> starts = starts_in(weights);
  for (size_t i = 0; i < list.size(); ++i) list[i].weights = starts[i];
  return weights;
}

std::vector<float*> Panels::starts_in(const Buffer& weights) const {
  std::vector<float*> starts = {weights.as<float>()};
  for (const direct::Panel& panel : list)
    starts.push_back(starts.back() + rows * round_up(panel.outs.size(), narrow ? 1 : cpu.lanes));
  return starts;
}

void Panels::pack(const Job& job, const Convolution& op, std::span<float* const> starts) const {
  const std::vector<Index> taps = taps_by_phase(op);
  const Index in_stride = op.filter_offset(0, 1);
  const Index out_stride = narrow ? rows : 1;
  job.parallel_for(std::ssize(list), [&](Index i, int) {
    const Interval outs = list[i].outs;
    const Index width = (starts[i + 1] - starts[i]) / rows;
    if (outs.size() < width) std::fill(starts[i], starts[i + 1], 0.0F);
    std::vector<const float*> filters;
    for (Index out = outs.begin; out < outs.end; ++out) filters.push_back(op.filter(out, 0));
    const float* scale = &op.scale[outs.begin];
    for (Index in = 0; in < ins; ++in) {
      for (Index t = 0, row = in; t < std::ssize(taps); ++t, row += ins) {
        const Index at = in * in_stride + taps[t];
        float* to = starts[i] + row * (narrow ? 1 : width);
        for (Index c = 0; c < outs.size(); ++c) to[c * out_stride] = filters[c][at] * scale[c];
      }
    }
  });
}

void activate_runs(const direct::Batch& batch) {
  if (!has_unfused_activation(batch.op)) return;
  const Interval outs = {batch.panels.front().outs.begin, batch.panels.back().outs.end};
  for (const direct::PixelRun& run : batch.runs) {
    const Row row = {run.out + outs.begin, run.out_stride, run.pixels, outs.size()};
    apply(*batch.op.activation, row, row);
  }
}

}  // namespace tilewise::cpu
