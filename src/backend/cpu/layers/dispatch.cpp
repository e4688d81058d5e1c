#include <cmath>

#include "backend/cpu/cost_model.hpp"
#include "backend/cpu/layers/kernels.hpp"
#include "backend/cpu/layers/partials.hpp"
#include "backend/cpu/row_iteration.hpp"
#include "base/error.hpp"
#include "pipeline/job.hpp"

namespace tilewise::cpu {
namespace {

template <class Type, class... Listed>
constexpr bool kIsOneOf = (std::is_same_v<Type, Listed> || ...);

template <class Operation>
class PointwiseKernel final : public Kernel {
 public:
  explicit PointwiseKernel(const Operation& op) : op_(op) {}

  void run(const KernelCall& call) const override {
    const Interval columns = call.output.box[kX];
    for_each_sample_row(call.output, [&](int n, Index z, Index y) {
      const auto row = [&](size_t i) { return Row::of(call.inputs[i].sample(n), z, y, columns); };
      const Row out = Row::of(call.output.sample(n), z, y, columns);
      if constexpr (std::is_same_v<Operation, Binary>) {
        apply(op_, row(0), row(1), out);
      } else if constexpr (std::is_same_v<Operation, ChannelAffine>) {
        for (Index i = 0, first = 0; i < std::ssize(call.inputs);
             first += call.inputs[i++].channels)
          apply(op_, first, row(i), out.channel_range(first, call.inputs[i].channels));
      } else if constexpr (std::is_same_v<Operation, Dropout>) {
        apply(op_, RandomKey(op_.seed + call.first_sample + n)[z][y], columns.begin, row(0), out);
      } else {
        if constexpr (std::is_same_v<Operation, Normalize>) {
          if (call.inputs.size() > 1) return apply(op_, row(0), row(1).data, out);
        }
        apply(op_, row(0), out);
      }
    });
  }

 private:
  const Operation& op_;
};

class ConcatKernel final : public Kernel {
 public:
  void run(const KernelCall& call) const override {
    int first = 0;
    for (const View& input : call.inputs) {
      copy_pixels(input, call.output.channel_range(first, input.channels));
      first += input.channels;
    }
  }
};

class DepthToSpaceKernel final : public Kernel {
 public:
  DepthToSpaceKernel(const DepthToSpace& op, int channels)
      : op_(op), is_slice_(volume(op.block), true) {
    for (Index i = 0; i < std::ssize(op.channels); ++i) {
      if (i % channels > 0 && op.channels[i] != op.channels[i - 1] + 1)
        is_slice_[i / channels] = false;
    }
  }

  // It takes the outputs at one place within their blocks at a time.
  void run(const KernelCall& call) const override {
    const auto [depth, height, width] = op_.block;
    const auto [begin, end] = call.output.box[kX];
    for_each_sample_row(call.output, [&](int n, Index z, Index y) {
      for (Index x = begin; x < std::min(begin + width, end); ++x) {
        Row to = Row::of(call.output.sample(n), z, y, {x, x + ceil_div(end - x, width)});
        to.stride *= width;
        const Row from = Row::of(call.inputs[0].sample(n), z / depth, y / height,
                                 {x / width, x / width + to.pixels});
        gather_channels((z % depth * height + y % height) * width + x % width, from, to);
      }
    });
  }

 private:
  void gather_channels(Index place, const Row& from, const Row& to) const {
    const int* channels = &op_.channels[place * to.channels];
    if (is_slice_[place]) return copy(from.channel_range(*channels, to.channels), to);
    for (Index i = 0; i < to.pixels; ++i)
      std::transform(channels, channels + to.channels, to[i],
                     [in = from[i]](int c) { return in[c]; });
  }

  const DepthToSpace& op_;
  std::vector<bool> is_slice_;  // By place in a block: whether its channels are consecutive.
};

}  // namespace

AlgorithmInfo memory_bound_algorithm(const Layer& layer, int threads) {
  // Beside moving a value, what it takes to work on one that is read and on one that is written.
  struct Kind {
    Algorithm name;
    double read;
    double written;
  };
  constexpr double kSecondsPerPixel = 1.5e-9;
  constexpr double kSecondsPerLine = 5e-8;
  const Op& op = layer.op;
  const auto* vjp = std::get_if<Vjp>(&op);
  const auto is = [&]<class... Layers>() {
    const auto is_listed = []<class Of>(const Of&) { return kIsOneOf<Of, Layers...>; };
    return vjp != nullptr ? std::visit(is_listed, vjp->layer) : is_one_of<Layers...>(op);
  };
  const bool is_plane_pool = is_one_of<PlanePool>(op);
  Kind kind = {"pointwise", 0, 0};
  if (is_reduction(op) || is_plane_pool) kind = {"reduce", 5e-11, 0};
  if (is.operator()<Resample>()) kind = {"resample", 5e-11, 5e-11};
  if (is.operator()<Activation>()) kind = {"function", 0, 3e-10};
  if (is.
      operator()<DepthToSpace, Softmax, ArgMax, ChannelPool, Dropout, LossReduce, LossGradient>())
    kind = {"across-channels", 5e-10, 0};
  // A reduction's calls are priced by their input.
  const double written = is_reduction(op) ? 0 : layer.channels;
  const double pixel = seconds_to_touch(layer.values_read + written) +
                       layer.values_read * kind.read + written * kind.written + kSecondsPerPixel;
  Index workspace = is_plane_pool ? layer.channels * Index{sizeof(double)} : 0;
  if (is_separable_pool(layer)) workspace = kSeparablePoolWorkspace;
  return {.algorithm = kind.name,
          .prepared_bytes = is_reduction(op) ? Partials::bytes_for(layer, threads) : 0,
          .workspace_per_call = workspace,
          .seconds_per_call = kSecondsPerCall,
          .seconds_per_line = kSecondsPerLine,
          .seconds_per_tile = pixel,
          .slots = is_reduction(op) ? Partials::slots_for(threads) : 0};
}

std::unique_ptr<Kernel> prepare_memory_bound(Job& job, const Layer& layer) {
  return std::visit(
      [&]<class Operation>(const Operation& op) -> std::unique_ptr<Kernel> {
        if constexpr (kIsOneOf<Operation, Convolution, ConvBackwardWeights>) {
          throw InternalError("a convolution has no memory-bound kernel");
        } else if constexpr (std::is_same_v<Operation, Resample>) {
          return is_separable_pool(layer) ? prepare_separable_pool(op)
                                          : prepare_resample(op, Direction::forward);
        } else if constexpr (std::is_same_v<Operation, Vjp>) {
          return prepare_vjp(op);
        } else if constexpr (kIsOneOf<Operation, GlobalPool, PlanePool, GlobalArgMax>) {
          return prepare_pool(job, op, layer);
        } else if constexpr (kIsOneOf<Operation, LossReduce, LossGradient>) {
          return prepare_loss(job, op, layer);
        } else if constexpr (std::is_same_v<Operation, DepthToSpace>) {
          return std::make_unique<DepthToSpaceKernel>(op, layer.channels);
        } else if constexpr (std::is_same_v<Operation, Concat>) {
          return std::make_unique<ConcatKernel>();
        } else {
          return std::make_unique<PointwiseKernel<Operation>>(op);
        }
      },
      layer.op);
}

}  // namespace tilewise::cpu
