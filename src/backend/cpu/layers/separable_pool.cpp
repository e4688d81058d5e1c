// A pool with a wide window goes down the columns first, and then along the rows, so its time grows
// with the window's side and not with its area. Both passes take a run of pixels as one long pixel,
// which fills the vectors whatever the channel count.

#include "backend/common/tap_table.hpp"
#include "backend/cpu/layers/kernels.hpp"
#include "backend/cpu/row_iteration.hpp"

namespace tilewise::cpu {
namespace {

constexpr Index kLineFloats = kSeparablePoolWorkspace / Index{sizeof(float)};

const SlidingWindow* window_along_x(const Resample& op) {
  const auto* pool = std::get_if<PoolMap>(&op.axes[kX].rule);
  return pool != nullptr ? &pool->window : nullptr;
}

// Returns how many outputs have inputs that fit in the workspace.
Index outputs_per_line(const SlidingWindow& window, Index channels) {
  return floor_div(kLineFloats / channels - window.span(), window.stride) + 1;
}

class SeparablePoolKernel final : public Kernel {
 public:
  explicit SeparablePoolKernel(const Resample& op) : op_(op), window_(*window_along_x(op)) {}

  void run(const KernelCall& call) const override {
    const Box& made = call.output.box;
    const Index channels = call.output.channels;
    const TapTable planes = forward_taps(op_, kZ, made[kZ]);
    const TapTable lines = forward_taps(op_, kY, made[kY]);
    const Index width = outputs_per_line(window_, channels);
    std::vector<RowTap> rows;
    for (Index x = made[kX].begin; x < made[kX].end; x += width) {
      const Interval outputs = intersect({x, x + width}, made[kX]);
      const Interval read = op_.axes[kX].required_input(outputs).front();
      TapTable columns = forward_taps(op_, kX, outputs);
      for (Tap& tap : columns.taps) tap.index = (tap.index - read.begin) * channels;
      const Row line = {reinterpret_cast<float*>(call.workspace), 0, 1, read.size() * channels};
      for_each_sample_row(call.output, [&](int n, Index z, Index y) {
        rows.clear();
        for (const Tap& plane : planes.of(z - made[kZ].begin)) {
          for (const Tap& row : lines.of(y - made[kY].begin))
            rows.push_back({call.inputs[0].sample(n).at<float>(plane.index, row.index, read.begin),
                            plane.weight * row.weight});
        }
        const Tap whole = {0, 1};
        resample_row(op_, rows, &whole, std::array<Index, 2>{0, 1}.data(), line);
        pool_line(line, columns, Row::of(call.output.sample(n), z, y, outputs));
      });
    }
  }

 private:
  void pool_line(const Row& line, const TapTable& columns, const Row& out) const {
    const RowTap only = {line.data};
    const auto is_whole = [&](Index i) {
      return i < out.pixels && std::ssize(columns.of(i)) == window_.kernel;
    };
    for (Index i = 0, count = 0; i < out.pixels; i += count) {
      // With a stride of 1, whole windows are the same but for a shift.
      for (count = 1; window_.stride == 1 && is_whole(i) && is_whole(i + count);) ++count;
      resample_row(op_, {&only, 1}, columns.taps.data(), &columns.starts[i],
                   {out[i], 0, 1, count * out.channels});
    }
  }

  const Resample& op_;
  const SlidingWindow& window_;
};

}  // namespace

bool is_separable_pool(const Layer& layer) {
  constexpr Index kFewChannels = 8;
  constexpr Index kLeastOverlap = 4;
  const auto* op = std::get_if<Resample>(&layer.op);
  const SlidingWindow* window = op != nullptr && !op->indices ? window_along_x(*op) : nullptr;
  if (window == nullptr || window->kernel == 1) return false;
  return (window->kernel >= kLeastOverlap * window->stride || layer.channels <= kFewChannels) &&
         outputs_per_line(*window, layer.channels) * window->stride >= window->span();
}

std::unique_ptr<Kernel> prepare_separable_pool(const Resample& op) {
  return std::make_unique<SeparablePoolKernel>(op);
}

}  // namespace tilewise::cpu
