// A task goes down the rows that a dilated kernel links, so each row of the input is split into its
// channels once for each plane that reads it.

#include "backend/cpu/planar_convolution.hpp"

#include "backend/cpu/planar_stages.hpp"
#include "backend/cpu/row_kernels.hpp"
#include "backend/cpu/sharing.hpp"
#include "backend/cpu/speeds.hpp"
#include "core/fail.hpp"

namespace tilewise::cpu {
namespace {

using namespace planar;

constexpr Index kFloat = sizeof(float);
constexpr Index kTaskColumns = 256;
constexpr Index kTaskRows = 32;

struct Shape {
  explicit Shape(const Convolution& op)
      // An odd number of cache lines spreads the channels over the cache's sets.
      : stride((ceil_div(kTaskColumns + op.window[kX].span(), kLineFloats) | 1) * kLineFloats),
        row_floats(op.in_channels() * stride),
        rows(op.window[kZ].kernel * op.window[kY].kernel),
        task_bytes((rows * row_floats + op.out_channels * stride) * kFloat) {}

  Index stride;
  Index row_floats;
  Index rows;
  Index task_bytes;
};

// Those that a view has of a row.
std::span<const float> values_of(const View& view, Index z, Index y, Interval columns) {
  const Box box = intersect(view.box, {{{{z, z + 1}, {y, y + 1}, columns}}});
  if (box.empty()) return {};
  return {view.at<float>(z, y, box[kX].begin), static_cast<size_t>(box.volume() * view.channels)};
}

class PlanarKernel final : public Kernel {
 public:
  PlanarKernel(Job& job, const Convolution& op)
      : job_(job),
        op_(op),
        shape_(op),
        weights_(job.budget().allocate(std::ssize(*op.weights) * kFloat)) {
    const Index taps = op.window[kX].kernel;
    auto* to = weights_.as<float>();
    for_each_row(Box::of({shape_.rows, op.in_channels(), 1}), [&](Index row, Index in) {
      for (Index tap = row * taps; tap < (row + 1) * taps; ++tap) {
        for (int out = 0; out < op.out_channels; ++out)
          *to++ = op.filter(out, in)[tap] * op.scale[out];
      }
    });
  }

  void run(std::span<const View> inputs, const View& output, std::byte* workspace) override {
    ensure(output.has_dense_rows() && inputs.front().has_dense_rows(), "a ring's rows are dense");
    const Index dilation = op_.window[kY].dilation;
    const Index classes = std::min(dilation, output.box[kY].size());
    const Grid tasks(output.box, {1, kTaskRows * dilation, kTaskColumns}, output.box.origin());
    share_out(job_, output.batch * tasks.size() * classes, [&](Index i, int worker) {
      Box box = tasks[i / classes % tasks.size()];
      box[kY].begin += i % classes;
      run_task(inputs, output, static_cast<int>(i / classes / tasks.size()), box,
               reinterpret_cast<float*>(workspace + worker * shape_.task_bytes));
    });
  }

 private:
  void run_task(std::span<const View> inputs, const View& output, int sample, const Box& box,
                float* space) const {
    const auto& [deep, down, across] = op_.window;
    const Index z = box[kZ].begin;
    const Index term_weights = across.kernel * op_.in_channels() * op_.out_channels;
    float* sums = space + shape_.rows * shape_.row_floats;
    std::vector<Term> terms;
    std::vector<std::span<const float>> ahead;
    for (Index done = 0, y = box[kY].begin; y < box[kY].end; ++done, y += down.dilation) {
      terms.clear();
      ahead.clear();
      for_each_row(Box::of({deep.kernel, down.kernel, 1}), [&](Index tap_z, Index tap_y) {
        const Index from_z = z - deep.pad_begin + tap_z * deep.dilation;
        const Index from_y = y - down.pad_begin + tap_y * down.dilation;
        if (!inputs[0].box[kZ].contains(from_z) || !inputs[0].box[kY].contains(from_y)) return;
        float* row =
            space + (tap_z * down.kernel + (done + tap_y) % down.kernel) * shape_.row_floats;
        if (done == 0 || tap_y + 1 == down.kernel)
          split_row(inputs, sample, from_z, from_y, box[kX], row);
        if (tap_y + 1 == down.kernel)
          ahead.push_back(
              values_of(inputs[0].sample(sample), from_z, from_y + down.dilation, box[kX]));
        terms.push_back({row, weights_.as<float>() + (tap_z * down.kernel + tap_y) * term_weights});
      });
      multiply({terms, op_.in_channels(), op_.out_channels, across.kernel, across.dilation,
                shape_.stride, box[kX].size(), op_.bias.data(), sums, ahead});
      const Row out = Row::of(output.sample(sample), z, y, box[kX]);
      join_channels(sums, shape_.stride, op_.out_channels, box[kX].size(), out.data);
      if (op_.residual)
        apply(Binary{}, out, Row::of(inputs.back().sample(sample), z, y, box[kX]), out);
      if (op_.rectifier != Rectifier{}) apply(op_.rectifier, out, out);
      if (op_.activation) apply(*op_.activation, out, out);
    }
  }

  // What some columns of the output need of a row, with its padding.
  void split_row(std::span<const View> inputs, int sample, Index z, Index y, Interval columns,
                 float* row) const {
    const Interval all = op_.window[kX].covered_by(columns);
    const Interval inside = intersect(all, inputs[0].box[kX]);
    const Index before = inside.empty() ? 0 : inside.begin - all.begin;
    for (const View& input : inputs.first(op_.input_channels.size())) {
      if (!inside.empty()) {
        split_channels(input.sample(sample).at<float>(z, y, inside.begin), input.channels,
                       inside.size(), row + before, shape_.stride);
      }
      for (int c = 0; c < input.channels; ++c, row += shape_.stride) {
        std::fill_n(row, before, 0.0F);
        std::fill(row + before + inside.size(), row + shape_.stride, 0.0F);
      }
    }
  }

  Job& job_;
  const Convolution& op_;
  Shape shape_;
  Buffer weights_;
};

}  // namespace

std::optional<Method> planar_method(const Convolution& op, int threads) {
  constexpr double kProductsPerPermutation = 2;
  constexpr double kUnalignedSlowdown = 1.2;
  constexpr double kSecondsPerRow = 5e-8;

  const Registers cpu = registers();
  const auto is_plain = [](const Window& window) {
    return window.stride == 1 && window.span() <= kTaskColumns;
  };
  if (op.transposed || op.groups > 1 || !std::ranges::all_of(op.window, is_plain) ||
      std::max(op.in_channels(), op.out_channels) > kMostChannels ||
      op.out_channels % cpu.lanes == 0)
    return std::nullopt;
  const auto ins = static_cast<double>(op.in_channels() * op.window[kZ].kernel);
  const double products =
      kUnalignedSlowdown * seconds_to_multiply(static_cast<double>(op.weights->size()), cpu.lanes);
  const double pixel =
      products + seconds_to_move((ins + op.out_channels) * kFloat) +
      seconds_to_multiply(
          kProductsPerPermutation * (ins * op.in_channels() + op.out_channels * op.out_channels),
          cpu.lanes);
  return Method{
      .algorithm = kPlanar,
      .tile = {1, 1, cpu.block_pixels},
      .prepared_bytes = std::ssize(*op.weights) * kFloat,
      .workspace_per_call = threads * Shape(op).task_bytes,
      .seconds_per_call = kSecondsPerCall,
      .seconds_per_line = kSecondsPerRow * static_cast<double>(op.window[kZ].kernel + 1) / threads,
      .seconds_per_tile = pixel * static_cast<double>(cpu.block_pixels) / threads,
      .product_share = products / pixel};
}

std::unique_ptr<Kernel> prepare_planar(Job& job, const Convolution& op) {
  return std::make_unique<PlanarKernel>(job, op);
}

}  // namespace tilewise::cpu
