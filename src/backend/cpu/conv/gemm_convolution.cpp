// The copy puts the pixels of all rows, planes and samples in one line, with their padding written
// out. That fills the registers where direct convolution has only short runs, as in small images.

#include <cstring>

#include "backend/cpu/conv/algorithms.hpp"
#include "backend/cpu/conv/panels.hpp"
#include "backend/cpu/cost_model.hpp"
#include "backend/cpu/row_iteration.hpp"
#include "pipeline/job.hpp"

namespace tilewise::cpu {
namespace {

using namespace direct;

constexpr Index kFloat = sizeof(float);
constexpr Index kLineFloats = 16;

struct Variant {
  Algorithm name;
  Precision precision;
  // The whole call is copied first, so that each weight is read once. Otherwise small blocks of
  // pixels go through both stages.
  bool staged;
};
constexpr Variant kVariants[] = {{"gemm", Precision::fp32, false},
                                 {"gemm-staged", Precision::fp32, true},
                                 {"gemm-bf16", Precision::bf16, false}};

struct Shape {
  Shape(const Convolution& op, const Variant& variant)
      : panels(op, variant.precision),
        // An odd number of cache lines spreads neighbouring pixels over the cache's sets.
        row_floats((ceil_div(panels.rows, kLineFloats) | 1) * kLineFloats),
        block_pixels(std::max<Index>(conv_block_bytes() / row_bytes() / kPixelAlignment, 2) *
                     kPixelAlignment) {}

  Index row_bytes() const { return row_floats * kFloat; }

  Panels panels;
  Index row_floats;
  Index block_pixels;
};

class GemmKernel final : public Kernel {
 public:
  GemmKernel(Job& job, const Convolution& op, const Variant& variant)
      : op_(op),
        staged_(variant.staged),
        shape_(op, variant),
        weights_(shape_.panels.prepare(job, op)) {}

  void run(const KernelCall& call) const override {
    const Index pixels = call.output.batch * call.output.box.volume();
    const Index grains = ceil_div(pixels, kPixelAlignment);
    const Index blocks = staged_ ? 1 : ceil_div(pixels, shape_.block_pixels);
    const Interval own = call.own_part(std::ssize(shape_.panels.list));
    const auto panels = std::span(shape_.panels.list).subspan(own.begin, own.size());
    for (Index i = 0; i < blocks; ++i) {
      const auto [first, end] = part_of(grains, i, blocks);
      const Interval numbers = {first * kPixelAlignment, std::min(end * kPixelAlignment, pixels)};
      copy_windows(call.inputs, call.output.box, numbers, call.workspace);
      multiply(call.inputs, call.output, numbers, call.workspace, panels);
    }
  }

 private:
  Index value_bytes() const { return shape_.panels.paired ? kHalfBytes : kFloat; }

  void copy_windows(std::span<const View> inputs, const Box& box, Interval numbers,
                    std::byte* rows) const {
    for_each_row_span(box, numbers, [&](Index number, int sample, Point at, Index count) {
      for (Index i = 0; i < count; ++i, ++at[kX]) {
        std::byte* to = rows + (number + i - numbers.begin) * shape_.row_bytes();
        std::memset(to + (shape_.panels.rows - 1) * kFloat, 0, kFloat);  // An odd value's partner.
        for_each_row(Box::of(op_.kernel()), [&](Index z, Index y) {
          const Point first = {op_.window[kZ].input_index(at[kZ], z),
                               op_.window[kY].input_index(at[kY], y),
                               op_.window[kX].input_index(at[kX], 0)};
          to = copy_taps(inputs.first(op_.input_channels.size()), sample, first, to);
        });
      }
    });
  }

  // One row of a window. Returns where the next goes.
  std::byte* copy_taps(std::span<const View> inputs, int sample, Point at, std::byte* to) const {
    const SlidingWindow& across = op_.window[kX];
    const Box& box = inputs.front().box;
    const bool in_row = box[kZ].contains(at[kZ]) && box[kY].contains(at[kY]);
    const bool adjoin = inputs.size() == 1 && across.dilation == 1 && inputs[0].has_dense_rows() &&
                        box[kX].contains(at[kX]) && box[kX].contains(at[kX] + across.kernel - 1);
    const Index together = adjoin ? across.kernel : 1;
    for (Index tap = 0; tap < across.kernel; tap += together, at[kX] += across.dilation) {
      for (const View& input : inputs) {
        const Index count = together * input.channels;
        if (!in_row || !box[kX].contains(at[kX])) {
          std::memset(to, 0, count * value_bytes());
        } else {
          const float* from =
              input.at<float>(at[kZ], at[kY], at[kX]) + sample * input.batch_stride / kFloat;
          if (shape_.panels.paired) to_bfloat16(from, count, to);
          if (!shape_.panels.paired) std::memcpy(to, from, count * kFloat);
        }
        to += count * value_bytes();
      }
    }
    return to;
  }

  void multiply(std::span<const View> inputs, const View& output, Interval numbers,
                const std::byte* rows, std::span<const Panel> panels) const {
    const View& residual = op_.residual ? inputs.back() : output;
    std::vector<Segment> segments;
    std::vector<PixelRun> runs;
    for_each_row_span(output.box, numbers, [&](Index number, int sample, Point at, Index count) {
      const auto pixel = [&](const View& view) {
        return view.sample(sample).at<float>(at[kZ], at[kY], at[kX]);
      };
      const PixelRun run = {{std::ssize(runs), std::ssize(runs) + 1},
                            count,
                            pixel(output),
                            output.stride[kX] / kFloat,
                            op_.residual ? pixel(residual) : nullptr,
                            residual.stride[kX] / kFloat};
      if (!runs.empty() && runs.back().is_followed_by(run)) {
        runs.back().pixels += count;
        return;
      }
      runs.push_back(run);
      segments.push_back({.input = reinterpret_cast<const float*>(rows) +
                                   (number - numbers.begin) * shape_.row_floats,
                          .pixel_step = shape_.row_floats,
                          .taps = 1,
                          .depth = shape_.panels.rows});
    });
    const Batch batch = {op_, segments, runs, panels};
    (shape_.panels.paired ? multiply_pairs : multiply_dense)(batch);
    activate_runs(batch);
  }

  const Convolution& op_;
  bool staged_;
  Shape shape_;
  Buffer weights_;
};

AlgorithmInfo info_of(const Convolution& op, const Variant& variant) {
  constexpr double kSecondsPerCopy = 8e-9;
  const Shape shape(op, variant);
  const Panels& panels = shape.panels;
  const double products =
      seconds_to_multiply(static_cast<double>(panels.weight_floats()), panels.cpu.lanes);
  const double weights = seconds_to_move(panels.weight_bytes());
  const Index copies = volume(op.kernel()) / op.window[kX].kernel;
  const double copying =
      kSecondsPerCopy * static_cast<double>(copies) +
      (variant.staged ? seconds_to_move(2 * shape.row_bytes())
                      : seconds_to_touch(2.0 * static_cast<double>(shape.row_floats)));
  double pixel = products + copying;
  if (!variant.staged && panels.weight_bytes() > cached_weight_bytes())
    pixel += weights / static_cast<double>(2 * shape.block_pixels);
  return {.algorithm = variant.name,
          .prepared_bytes = panels.weight_bytes(),
          .workspace_per_call = variant.staged ? 0 : shape.block_pixels * shape.row_bytes(),
          .workspace_per_tile = variant.staged ? shape.row_bytes() : 0,
          .seconds_per_call = kSecondsPerCall + products,
          .seconds_per_tile = pixel,
          .weight_seconds = weights,
          .gemm_share = products / pixel,
          .max_parts = static_cast<int>(panels.list.size()),
          .repeated_share = copying / pixel};
}

}  // namespace

std::vector<AlgorithmInfo> gemm_algorithms(const Convolution& op, Precision precision) {
  std::vector<AlgorithmInfo> infos;
  for (const Variant& variant : kVariants) {
    if (!op.transposed && op.groups == 1 && variant.precision <= precision)
      infos.push_back(info_of(op, variant));
  }
  return infos;
}

std::unique_ptr<Kernel> prepare_gemm(Job& job, const Convolution& op, Algorithm algorithm) {
  const auto* variant = std::ranges::find(kVariants, algorithm, &Variant::name);
  return variant != std::end(kVariants) ? std::make_unique<GemmKernel>(job, op, *variant) : nullptr;
}

}  // namespace tilewise::cpu
