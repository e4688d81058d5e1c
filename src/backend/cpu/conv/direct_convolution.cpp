// A call goes through blocks of outputs that fit in the cache with their inputs. A block is cut
// into runs of pixels that have the same taps inside the image, so padding, joined inputs and
// strides need no copy.

#include <cmath>

#include "backend/cpu/conv/algorithms.hpp"
#include "backend/cpu/conv/panels.hpp"
#include "backend/cpu/cost_model.hpp"
#include "base/grid.hpp"
#include "pipeline/job.hpp"

namespace tilewise::cpu {
namespace {

using namespace direct;

constexpr Index kFloat = sizeof(float);
constexpr Index kBlockRows = 4;

// Each weight that a block fetches is used at least this often.
Index fewest_pixels(const Panels& panels) {
  return (panels.weight_bytes() > cache_sizes().l2 / 2 ? 4 : 2) * kPixelAlignment;
}

// The taps of one position that fall on the input.
Interval taps_inside(const AxisPhase& phase, Index position, Interval input) {
  const Index start = phase.window.covered_by({position, position + 1}).begin;
  return intersect(Interval{ceil_div(input.begin - start, phase.window.dilation),
                            ceil_div(input.end - start, phase.window.dilation)},
                   {0, std::ssize(phase.taps)});
}

// The positions from the first of these on that have its taps.
Interval alike(const AxisPhase& phase, Interval positions, Interval input) {
  const Interval taps = taps_inside(phase, positions.begin, input);
  const SlidingWindow& window = phase.window;
  Index end = positions.begin + 1;
  if (taps.size() == window.kernel)
    end = floor_div(input.end + window.pad_begin - window.span(), window.stride) + 1;
  while (end < positions.end && taps_inside(phase, end, input) == taps) ++end;
  return {positions.begin, std::min(end, positions.end)};
}

class DirectKernel final : public Kernel {
 public:
  DirectKernel(Job& job, const Convolution& op)
      : op_(op), panels_(op), phases_(phases_of(op)), weights_(panels_.prepare(job, op)) {}

  void run(const KernelCall& call) const override {
    const View& output = call.output;
    const Interval own = call.own_part(std::ssize(panels_.list));
    const Grid blocks(output.box, block_extent(output), output.box.origin());
    Lists lists;
    for (int sample = 0; sample < output.batch; ++sample) {
      for (Index i = 0; i < blocks.size(); ++i)
        run_block(call.inputs, sample, output.sample(sample).crop(blocks[i]),
                  std::span(panels_.list).subspan(own.begin, own.size()), lists);
    }
  }

 private:
  struct Lists {
    std::vector<Segment> segments;
    std::vector<PixelRun> runs;
  };

  Extent block_extent(const View& output) const {
    const Phase& phase = phases_.front();
    const Index stride = phase[kY].window.stride * phase[kX].window.stride;
    const Index pixel_bytes = (op_.in_channels() * stride + op_.out_channels) * kFloat;
    const Index pixels = std::max(conv_block_bytes() / pixel_bytes, fewest_pixels(panels_));
    // Rows share their inputs only if the kernel is tall.
    const Index rows =
        phase[kY].window.kernel > 1 ? std::min(kBlockRows, output.box[kY].size()) : 1;
    const Index width = ceil_div(output.width(), phase[kX].period);
    const Index across = ceil_div(width, round_up(ceil_div(pixels, rows), kPixelAlignment));
    const Index columns = std::min(round_up(ceil_div(width, across), kPixelAlignment), width);
    const Index down = std::max(rows, ceil_div(pixels, columns));
    return {1, down * phase[kY].period, columns * phase[kX].period};
  }

  void run_block(std::span<const View> inputs, int sample, const View& output,
                 std::span<const Panel> panels, Lists& lists) const {
    lists.segments.clear();
    lists.runs.clear();
    Index first_tap = 0;
    for (const Phase& phase : phases_) {
      list_runs(phase, first_tap, inputs, sample, output, lists);
      first_tap +=
          std::ssize(phase[kZ].taps) * std::ssize(phase[kY].taps) * std::ssize(phase[kX].taps);
    }
    const Batch batch = {op_, lists.segments, lists.runs, panels};
    (panels_.depthwise ? multiply_depthwise
     : panels_.narrow  ? multiply_narrow
                       : multiply_dense)(batch);
    activate_runs(batch);
  }

  // Rows that follow each other in memory become one run, which fills the register blocks better.
  static void join_last_runs(Lists& lists) {
    if (lists.runs.size() < 2) return;
    PixelRun& run = lists.runs.end()[-2];
    const PixelRun& next = lists.runs.back();
    const auto segments = [&](Interval numbers) {
      return std::span(lists.segments).subspan(numbers.begin, numbers.size());
    };
    const auto continues = [&](const Segment& a, const Segment& b) {
      return b.input == a.input + run.pixels * a.pixel_stride && b.first == a.first &&
             b.taps == a.taps && b.depth == a.depth;
    };
    if (!run.is_followed_by(next) ||
        !std::ranges::equal(segments(run.segments), segments(next.segments), continues))
      return;
    run.pixels += next.pixels;
    lists.segments.resize(next.segments.begin);
    lists.runs.pop_back();
  }

  void list_runs(const Phase& phase, Index first_tap, std::span<const View> inputs, int sample,
                 const View& output, Lists& lists) const {
    const Box positions = positions_in(phase, output.box);
    if (positions.empty()) return;
    const View out = phase_view(output, phase, positions);
    const View residual =
        op_.residual ? phase_view(inputs.back().sample(sample), phase, positions) : View{};
    for (Interval left = positions[kX]; !left.empty();) {
      const Interval columns = alike(phase[kX], left, inputs.front().box[kX]);
      left.begin = columns.end;
      for_each_row(positions, [&](Index z, Index y) {
        const Index begin = std::ssize(lists.segments);
        list_segments(phase, first_tap, inputs, sample, {z, y, columns.begin}, lists.segments);
        lists.runs.push_back({{begin, std::ssize(lists.segments)},
                              columns.size(),
                              out.at<float>(z, y, columns.begin),
                              out.stride[kX] / kFloat,
                              op_.residual ? residual.at<float>(z, y, columns.begin) : nullptr,
                              residual.stride[kX] / kFloat});
        join_last_runs(lists);
      });
    }
  }

  void list_segments(const Phase& phase, Index first_tap, std::span<const View> inputs, int sample,
                     const Point& position, std::vector<Segment>& segments) const {
    Box taps;
    for (const int a : kAxes) taps[a] = taps_inside(phase[a], position[a], inputs.front().box[a]);
    const auto under = [&](int a, Index tap) {
      return phase[a].window.input_index(position[a], tap);
    };
    const SlidingWindow& across = phase[kX].window;
    for_each_row(taps, [&](Index z, Index y) {
      const Index tap = (z * phase[kY].window.kernel + y) * across.kernel + taps[kX].begin;
      Index first = (first_tap + tap) * panels_.ins;
      for (const View& input : inputs.first(op_.input_channels.size())) {
        const Index pixel_floats = input.stride[kX] / kFloat;
        Segment segment = {input.at<float>(under(kZ, z), under(kY, y), under(kX, taps[kX].begin)) +
                               sample * input.batch_stride / kFloat,
                           pixel_floats * across.stride,
                           pixel_floats * across.dilation,
                           taps[kX].size(),
                           input.channels / op_.groups,
                           first};
        first += segment.depth;
        // Taps that touch are one long tap.
        if (segment.tap_stride == panels_.ins && segment.depth == panels_.ins)
          segment.depth *= std::exchange(segment.taps, 1);
        segments.push_back(segment);
      }
    });
  }

  const Convolution& op_;
  Panels panels_;
  std::vector<Phase> phases_;
  Buffer weights_;
};

}  // namespace

AlgorithmInfo direct_algorithm(const Layer& layer) {
  // Loads, not multiplications, limit a panel of one vector.
  constexpr double kDepthwiseSlowdown = 2;
  constexpr double kOneVectorSlowdown = 1.6;
  // A line's odd pixels, and those on its padding, go in blocks too small to fill the processor.
  constexpr double kPixelsPerLine = 1;
  constexpr double kPixelsPerPad = 1.5;
  constexpr double kSecondsPerLine = 1e-7;
  constexpr double kSecondsToSumLanes = 2e-9;

  const auto& op = std::get<Convolution>(layer.op);
  const Panels panels(op);
  double slowdown = panels.vectors == op.groups ? kOneVectorSlowdown : 1;
  if (panels.depthwise) slowdown = kDepthwiseSlowdown;
  const double products =
      seconds_to_multiply(static_cast<double>(panels.weight_floats()), panels.cpu.lanes) /
      static_cast<double>(phases_of(op).size()) * slowdown;
  double pixel = (panels.narrow ? kSecondsToSumLanes : 0) +
                 std::hypot(products, seconds_to_touch(layer.values_read + op.out_channels));
  const double weights = seconds_to_move(panels.weight_bytes());
  if (panels.weight_bytes() > cached_weight_bytes())
    pixel += weights / static_cast<double>(std::min(2 * fewest_pixels(panels),
                                                    layer.extent[kY] * layer.extent[kX]));
  const auto pads = static_cast<double>(op.window[kX].pad_begin + op.window[kX].pad_end);
  return {.algorithm = panels.depthwise ? "depthwise" : "direct",
          .prepared_bytes = panels.weight_bytes(),
          .seconds_per_call = kSecondsPerCall,
          .seconds_per_line = kSecondsPerLine + products * (kPixelsPerLine + pads * kPixelsPerPad),
          .seconds_per_tile = pixel,
          .weight_seconds = weights,
          .gemm_share = panels.depthwise ? 0 : products / pixel,
          .max_parts = static_cast<int>(panels.list.size())};
}

std::unique_ptr<Kernel> prepare_direct(Job& job, const Convolution& op) {
  return std::make_unique<DirectKernel>(job, op);
}

}  // namespace tilewise::cpu
