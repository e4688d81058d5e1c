// Each pixel has a line, [channel][tap], as a filter has. A convolution gathers its output pixels'
// lines and multiplies. A transposed one multiplies into its input pixels' lines, and scatters.

#include "backend/cpu/conv/algorithms.hpp"
#include "backend/cpu/cost_model.hpp"
#include "backend/cpu/layers/row_kernels.hpp"
#include "backend/cpu/row_iteration.hpp"
#include "base/grid.hpp"

namespace tilewise::cpu {
namespace {

Index line_floats(const Convolution& op) {
  return (op.transposed ? op.out_channels : op.in_channels()) * volume(op.kernel());
}

Index pixels_in(const View& view) { return view.batch * view.box.volume(); }

// Calls `visit(number, sample, position)`.
template <class Visit>
void for_each_numbered(const View& view, Visit visit) {
  for_each_row_span(view.box, {0, pixels_in(view)},
                    [&](Index number, int sample, Point at, Index count) {
                      for (Index i = 0; i < count; ++i, ++at[kX]) visit(number + i, sample, at);
                    });
}

float* pixel_of(const View& view, int sample, const Point& at) {
  return view.sample(sample).at<float>(at[kZ], at[kY], at[kX]);
}

using Windows = std::array<SlidingWindow, 3>;

Extent kernel_of(const Windows& windows) {
  return {windows[kZ].kernel, windows[kY].kernel, windows[kX].kernel};
}

// Calls `visit(tap, position)` for the taps of a pixel's window that fall in `box`.
template <class Visit>
void for_each_tap(const Windows& windows, const Point& at, const Box& box, Visit visit) {
  const Grid taps(Box::of(kernel_of(windows)), {1, 1, 1});
  for (Index tap = 0; tap < taps.size(); ++tap) {
    Point under = taps.row_major(tap);
    for (const int a : kAxes) under[a] = windows[a].input_index(at[a], under[a]);
    if (box.contains(Box::at(under, {1, 1, 1}))) visit(tap, under);
  }
}

// Fills a line of `length` for each pixel of `over`.
void gather_lines(const Windows& windows, std::span<const View> inputs, const View& over,
                  Index length, float* lines) {
  const Index taps = volume(kernel_of(windows));
  std::fill_n(lines, pixels_in(over) * length, 0.0F);
  for_each_numbered(over, [&](Index number, int sample, const Point& at) {
    for_each_tap(windows, at, inputs[0].box, [&](Index tap, const Point& under) {
      float* to = lines + number * length + tap;
      for (const View& input : inputs) {
        const float* pixel = pixel_of(input, sample, under);
        for (int c = 0; c < input.channels; ++c, to += taps) *to = pixel[c];
      }
    });
  });
}

class UnpackedGradient final : public Kernel {
 public:
  explicit UnpackedGradient(const ConvBackwardWeights& op) : op_(op) {}

  void run(const KernelCall& call) const override {
    const View& first = call.inputs[0];
    const Index length = op_.weights() / op_.first_channels;
    auto* lines = reinterpret_cast<float*>(call.workspace);
    gather_lines(op_.window, call.inputs.subspan(1, 1), first, length, lines);
    const Interval own = call.own_part(op_.first_channels);
    for (Index c = own.begin; c < own.end; ++c) {
      for_each_numbered(first, [&](Index number, int sample, const Point& at) {
        add_multiple(pixel_of(first, sample, at)[c], lines + number * length, length,
                     call.output.row<float>(0, 0) + c * length);
      });
    }
  }

 private:
  const ConvBackwardWeights& op_;
};

class UnpackedKernel final : public Kernel {
 public:
  explicit UnpackedKernel(const Convolution& op) : op_(op) {}

  void run(const KernelCall& call) const override {
    constexpr Index kPieceFloats = 2048;  // Of each line.
    const std::span<const View> inputs = call.inputs;
    const View& output = call.output;
    const std::span<const View> joined = inputs.first(op_.input_channels.size());
    const Index outs = op_.out_channels;
    const View sums =
        View::dense(call.workspace, DType::f32, op_.out_channels, output.box, output.batch);
    float* lines =
        sums.row<float>(output.box[kZ].begin, output.box[kY].begin) + pixels_in(output) * outs;
    std::fill(reinterpret_cast<float*>(call.workspace),
              lines + (op_.transposed ? pixels_in(inputs[0]) * line_ : 0), 0.0F);
    if (!op_.transposed) gather_lines(op_.window, joined, output, line_, lines);
    const Interval own = call.own_part(outs);
    const Index at_once = std::max<Index>(kPieceFloats / taps_, 1);
    for (Index first = own.begin; first < own.end; first += at_once) {
      const Interval piece = {first, std::min(first + at_once, own.end)};
      op_.transposed ? spread(joined, piece, lines, sums) : multiply(lines, piece, sums);
    }
    for_each_numbered(output, [&](Index, int sample, const Point& at) {
      finish_pixel(own, pixel_of(sums, sample, at),
                   op_.residual ? pixel_of(inputs.back(), sample, at) : nullptr,
                   pixel_of(output, sample, at));
    });
  }

 private:
  void multiply(const float* lines, Interval outs, const View& sums) const {
    const float* filter = op_.filter(outs.begin, 0);
    for (Index out = outs.begin; out < outs.end; ++out, filter += line_) {
      for (Index number = 0; number < pixels_in(sums); ++number)
        reinterpret_cast<float*>(sums.data)[number * sums.channels + out] =
            dot(filter, lines + number * line_, line_);
    }
  }

  void spread(std::span<const View> inputs, Interval outs, float* lines, const View& sums) const {
    const float* filters = op_.filter(outs.begin, 0);
    for (const View& input : inputs) {
      for (int c = 0; c < input.channels; ++c, filters += line_) {
        for_each_numbered(input, [&](Index number, int sample, const Point& at) {
          add_multiple(pixel_of(input, sample, at)[c], filters, outs.size() * taps_,
                       lines + number * line_ + outs.begin * taps_);
        });
      }
    }
    for_each_numbered(inputs[0], [&](Index number, int sample, const Point& at) {
      for_each_tap(op_.window, at, sums.box, [&](Index tap, const Point& under) {
        float* pixel = pixel_of(sums, sample, under);
        for (Index out = outs.begin; out < outs.end; ++out)
          pixel[out] += lines[number * line_ + out * taps_ + tap];
      });
    });
  }

  void finish_pixel(Interval outs, const float* sums, const float* residual, float* out) const {
    for (Index c = outs.begin; c < outs.end; ++c)
      out[c] = op_.relu_clip(sums[c] * op_.scale[c] + op_.bias[c] +
                             (residual != nullptr ? residual[c] : 0));
    const Row row = {out + outs.begin, outs.size(), 1, outs.size()};
    if (op_.activation) apply(*op_.activation, row, row);
  }

  const Convolution& op_;
  Index taps_ = volume(op_.kernel());
  Index line_ = line_floats(op_);
};

}  // namespace

void add_unpacked_algorithm(const Layer& layer, std::vector<AlgorithmInfo>& infos) {
  constexpr Index kMostPixels = 16;
  constexpr Index kMostMemoryBound = 2;
  constexpr Index kLanes = 3;  // As its loops fare, beside those that keep their sums in registers.
  const auto* op = std::get_if<Convolution>(&layer.op);
  const auto* gradient = std::get_if<ConvBackwardWeights>(&layer.op);
  const Index outputs = layer.batch * volume(layer.extent);
  const Index lines =
      op != nullptr && op->transposed ? layer.batch * volume(layer.input_extent) : outputs;
  if ((op != nullptr ? op->groups : gradient->groups) > 1 || lines == 0 || lines > kMostPixels)
    return;
  const auto weights =
      static_cast<double>(op != nullptr ? op->weights.size() : gradient->weights());
  const Index floats = op != nullptr ? outputs * op->out_channels + lines * line_floats(*op)
                                     : lines * gradient->weights() / gradient->first_channels;
  const AlgorithmInfo info = {
      .algorithm = kUnpacked,
      .workspace_per_call = floats * Index{sizeof(float)},
      .seconds_per_call = kSecondsPerCall,
      .seconds_per_tile = seconds_to_multiply(weights * static_cast<double>(lines), kLanes) /
                          static_cast<double>(outputs),
      .weight_seconds = seconds_to_move(weights * sizeof(float)),
      .gemm_share = 1,
      .max_parts = op != nullptr ? op->out_channels : gradient->first_channels,
      .slots = op != nullptr ? 0 : 1};
  infos.insert(lines <= kMostMemoryBound ? infos.begin() : infos.end(), info);
}

std::unique_ptr<Kernel> prepare_unpacked(const Op& op) {
  if (const auto* gradient = std::get_if<ConvBackwardWeights>(&op))
    return std::make_unique<UnpackedGradient>(*gradient);
  return std::make_unique<UnpackedKernel>(std::get<Convolution>(op));
}

}  // namespace tilewise::cpu
