#include "backend/cpu/layers/backward_rows.hpp"
#include "backend/cpu/layers/kernels.hpp"

namespace tilewise::cpu {
namespace {

using Inputs = std::span<const View>;

// Each of these fills `dx`, a piece of one sample, whose number is `n`.

template <class Operation>
void fill(const Operation& op, float /*share*/, Inputs inputs, int n, const View& dx) {
  for_each_row(dx.box, [&](Index z, Index y) {
    const auto row = [&](const View& view) { return Row::of(view, z, y, dx.box[kX]); };
    backward(op, row(inputs[0].sample(n)), row(inputs[1].sample(n)), row(dx));
  });
}

void fill(const Normalize& op, float share, Inputs inputs, int n, const View& dx) {
  if (inputs.size() == 2) return fill<Normalize>(op, share, inputs, n, dx);
  const auto statistic = [&](size_t i) {
    return reinterpret_cast<float*>(inputs[i].sample(n).data);
  };
  const NormalizeBackward factors(op, statistic(2), statistic(3));
  for_each_row(dx.box, [&](Index z, Index y) {
    const auto row = [&](size_t i) { return Row::of(inputs[i].sample(n), z, y, dx.box[kX]); };
    backward(factors, row(0), row(1), inputs.size() > 4 ? row(4) : Row{&share},
             Row::of(dx, z, y, dx.box[kX]));
  });
}

void fill(const DepthToSpace& op, float /*share*/, Inputs inputs, int n, const View& dx) {
  const View dy = inputs[0].sample(n);
  const auto [depth, height, width] = op.block;
  zero_pixels(dx);
  for_each_row(dx.box, [&](Index z, Index y) {
    for (Index x = dx.box[kX].begin; x < dx.box[kX].end; ++x) {
      float* out = dx.at<float>(z, y, x);
      const int* channel = op.channels.data();
      for_each_row(Box::of(op.block), [&](Index k, Index j) {
        const float* from = dy.at<float>(z * depth + k, y * height + j, x * width);
        for (const float value : std::span(from, width * dy.channels)) out[*channel++] += value;
      });
    }
  });
}

void fill(const GlobalArgMax& op, float /*share*/, Inputs inputs, int n, const View& dx) {
  const auto* gradient = reinterpret_cast<const float*>(inputs[0].sample(n).data);
  const auto* digits = reinterpret_cast<const float*>(inputs[1].sample(n).data);
  const auto [depth, height, width] = op.extent;
  zero_pixels(dx);
  for (int c = 0; c < dx.channels; ++c) {
    const Index number = static_cast<Index>(digits[c]) * GlobalArgMax::kBase +
                         static_cast<Index>(digits[dx.channels + c]);
    const Point at = {number / width / height, number / width % height, number % width};
    if (dx.box.contains(Box::at(at, {1, 1, 1})))
      dx.at<float>(at[kZ], at[kY], at[kX])[c] = gradient[c];
  }
}

template <class Operation>
class VjpKernel final : public Kernel {
 public:
  VjpKernel(const Operation& op, float share) : op_(op), share_(share) {}

  void run(const KernelCall& call) const override {
    for (int n = 0; n < call.output.batch; ++n)
      fill(op_, share_, call.inputs, n, call.output.sample(n));
  }

 private:
  const Operation& op_;
  float share_;
};

}  // namespace

std::unique_ptr<Kernel> prepare_vjp(const Vjp& op) {
  return std::visit(
      [&]<class Operation>(const Operation& layer) -> std::unique_ptr<Kernel> {
        if constexpr (std::is_same_v<Operation, Resample>) {
          return prepare_resample(layer, Direction::backward);
        } else {
          return std::make_unique<VjpKernel<Operation>>(layer, op.share);
        }
      },
      op.layer);
}

}  // namespace tilewise::cpu
