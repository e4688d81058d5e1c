#include "backend/common/tap_table.hpp"
#include "backend/cuda/layers/algorithms.hpp"
#include "base/error.hpp"

namespace tilewise::cuda {
namespace {

// The most taps that one output position has.
Index max_taps(const AxisMap& map) {
  constexpr Index kCubicTaps = 4;
  if (const auto* pool = std::get_if<PoolMap>(&map.rule)) return pool->window.kernel;
  const auto* resize = std::get_if<ResizeMap>(&map.rule);
  if (resize == nullptr) return 1;
  return resize->filter == ResizeMap::Filter::area ? resize->slope / resize->divisor + 2
                                                   : kCubicTaps;
}

// A call's tensors. An input that it lacks has no data.
struct Call {
  Tensor operator[](size_t i) const { return i < inputs.size() ? Tensor::of(inputs[i]) : Tensor{}; }

  Inputs inputs;
  Tensor out;
};

class MemoryBoundLauncher {
 public:
  MemoryBoundLauncher(Queue& queue, const Layer& layer, Constants& constants)
      : queue_(queue), layer_(layer), constants_(constants) {}

  Launches operator()(const ReluClip& op) const {
    return each_value(
        [op](const Call& call) { return kernel::ReluClipForward{call[0], call.out, op}; });
  }
  Launches operator()(const Activation& op) const {
    return each_value(
        [op](const Call& call) { return kernel::ActivationForward{call[0], call.out, op}; });
  }
  Launches operator()(const ChannelAffine& op) const {
    const Pointer scale = put(op.scale);
    const Pointer negative = op.negative_scale.empty() ? scale : put(op.negative_scale);
    return each_part(
        [=, shift = put(op.shift), relu_clip = op.relu_clip](Tensor in, Tensor out, int first) {
          return kernel::ChannelAffineForward{
              in, out, scale + first, negative + first, shift + first, relu_clip};
        });
  }
  Launches operator()(const Binary& op) const {
    return each_value(
        [op](const Call& call) { return kernel::BinaryForward{call[0], call[1], call.out, op}; });
  }
  Launches operator()(const Dropout& op) const {
    return each_value(
        [op](const Call& call) { return kernel::DropoutForward{call[0], call.out, op}; });
  }
  Launches operator()(const DepthToSpace& op) const {
    return each_value([block = op.block, channels = put(op.channels)](const Call& call) {
      return kernel::DepthToSpaceForward{call[0], call.out, block, channels};
    });
  }
  Launches operator()(const Softmax& op) const {
    return each_pixel(
        [op](const Call& call) { return kernel::SoftmaxForward{call[0], call.out, op}; });
  }
  Launches operator()(const ArgMax& /*op*/) const {
    return each_pixel([](const Call& call) { return kernel::ArgMaxForward{call[0], call.out}; });
  }
  Launches operator()(const ChannelPool& op) const {
    return each_value(
        [op](const Call& call) { return kernel::ChannelPoolForward{call[0], call.out, op}; });
  }
  Launches operator()(const Normalize& op) const {
    const kernel::NormalizeEpilogue epilogue = {put(op.gain), put(op.bias), op.relu_clip};
    if (layer_.inputs > 1) {
      return each_value([epilogue](const Call& call) {
        return kernel::NormalizeImage{call[0], call[1], call.out, epilogue};
      });
    }
    return each_of(layer_.channels / op.group, [epilogue, &op](const Call& call) {
      return kernel::NormalizeGroups{call[0], call.out, op.group, op.epsilon, epilogue};
    });
  }
  Launches operator()(const Concat& /*op*/) const {
    return each_part(
        [](Tensor in, Tensor out, int /*first*/) { return kernel::CopyVectors{in, out}; });
  }
  Launches operator()(const Resample& op) const { return gathering(op, false); }
  Launches operator()(const Vjp& op) const {
    return std::visit([&](const auto& layer) { return backward(layer, op.share); }, op.layer);
  }
  Launches operator()(const LossGradient& op) const {
    return each_pixel([loss_params = DeviceLoss(op.loss, constants_)](const Call& call) {
      return kernel::LossBackward{call[0], call[1], call[2], call.out,
                                  loss_params.params_for(call.inputs)};
    });
  }
  template <class T>
    requires(T::kTraits.kind == OpKind::reduction || std::is_same_v<T, PlanePool>)
  Launches operator()(const T& /*op*/) const {
    return reduction_launches(queue_, layer_, constants_);
  }
  Launches operator()(const Convolution& /*op*/) const {
    throw InternalError("a convolution has no memory-bound kernel");
  }

 private:
  template <class T>
  Pointer<T> put(const std::vector<T>& values) const {
    return constants_.put(values);
  }

  // One launch, with this many threads in each pixel of the output.
  template <class Make>
  Launches each_of(Index channels, Make make) const {
    return {[&queue = queue_, channels, make](Inputs inputs, const View& out, Address) {
      queue.launch(Domain::of(out).with_channels(channels), make(Call{inputs, Tensor::of(out)}));
    }};
  }
  Launches each_value(auto make) const { return each_of(layer_.channels, make); }
  Launches each_pixel(auto make) const { return each_of(1, make); }
  // One launch for each input of a concatenation, which is given its first channel of the output.
  Launches each_part(auto make) const {
    return {[&queue = queue_, make](Inputs inputs, const View& out, Address) {
      int first = 0;
      for (const View& input : inputs) {
        const View part = out.channel_range(first, input.channels);
        queue.launch(Domain::of(part), make(Tensor::of(input), Tensor::of(part), first));
        first += input.channels;
      }
    }};
  }

  Launches gathering(const Resample& op, bool backward) const {
    using Kind = kernel::Gather::Kind;
    kernel::Gather body = {.kind = !op.maximum  ? Kind::sum
                                   : backward   ? Kind::sum_by_indices
                                   : op.indices ? Kind::indices
                                                : Kind::maximum,
                           .is_backward = backward,
                           .fill = backward ? 0 : op.fill};
    for (const int a : kAxes) {
      const Interval made = {0, layer_.extent[a]};
      const Interval given = {0, layer_.input_extent[a]};
      const Index most = (backward ? given : made).size() * max_taps(op.axes[a]);
      body.axes[a] = {constants_.allocate<Tap>(most), constants_.allocate<Index>(made.size() + 1)};
      if (constants_.is_counting()) continue;
      const TapTable table =
          backward ? backward_taps(op, a, made, given) : forward_taps(op, a, made);
      ensure(std::ssize(table.taps) <= most, "an axis has no more taps than were counted");
      constants_.write(body.axes[a].taps, table.taps);
      constants_.write(body.axes[a].starts, table.starts);
    }
    return each_value([body](const Call& call) {
      return kernel::Gather{call[0],   call[1],          call.out, body.axes,
                            body.kind, body.is_backward, body.fill};
    });
  }

  Launches backward(const ReluClip& op, float /*share*/) const {
    return each_value([op](const Call& call) {
      return kernel::ReluClipBackward{call[0], call[1], call.out, op};
    });
  }
  Launches backward(const Activation& op, float /*share*/) const {
    return each_value([op](const Call& call) {
      return kernel::ActivationBackward{call[0], call[1], call.out, op};
    });
  }
  Launches backward(const ChannelAffine& op, float /*share*/) const {
    return each_value([scale = put(op.scale), negative = put(op.negative_scale)](const Call& call) {
      return kernel::ChannelAffineBackward{call[0], call[1], call.out, scale, negative};
    });
  }
  Launches backward(const Softmax& op, float /*share*/) const {
    return each_pixel(
        [op](const Call& call) { return kernel::SoftmaxBackward{call[0], call[1], call.out, op}; });
  }
  Launches backward(const ChannelPool& op, float /*share*/) const {
    return {[&queue = queue_, op](Inputs inputs, const View& out, Address) {
      const Call call = {inputs, Tensor::of(out)};
      queue.launch(Domain::of(out).with_channels(inputs[0].channels),
                   kernel::ChannelPoolBackward{call[0], call[1], call.out, op});
    }};
  }
  Launches backward(const DepthToSpace& op, float /*share*/) const {
    return each_pixel([block = op.block, channels = put(op.channels)](const Call& call) {
      return kernel::DepthToSpaceBackward{call[0], call.out, block, channels};
    });
  }
  Launches backward(const Resample& op, float /*share*/) const { return gathering(op, true); }
  Launches backward(const GlobalArgMax& op, float /*share*/) const {
    return each_value([op](const Call& call) {
      return kernel::GlobalMaxBackward{call[0], call[1], call.out, op};
    });
  }
  Launches backward(const Normalize& op, float share) const {
    const Pointer gain = put(op.gain);
    if (layer_.inputs > 2) {
      return each_value([gain, share, &op](const Call& call) {
        return kernel::NormalizeImageBackward{call[0],  call[1],  call[2], call[3], call[4],
                                              call.out, op.group, share,   gain};
      });
    }
    return each_of(layer_.channels / op.group, [gain, &op](const Call& call) {
      return kernel::NormalizeGroupsBackward{call[0],  call[1],    call.out,
                                             op.group, op.epsilon, gain};
    });
  }

  Queue& queue_;
  const Layer& layer_;
  Constants& constants_;
};

}  // namespace

Launches memory_bound_launches(Queue& queue, const Layer& layer, Constants& constants) {
  return std::visit(MemoryBoundLauncher(queue, layer, constants), layer.op);
}

AlgorithmInfo memory_bound_algorithm(Queue& queue, const Layer& layer) {
  Constants constants;
  memory_bound_launches(queue, layer, constants);
  return {.algorithm = is_reduction(layer.op) ? "reduce" : "pointwise",
          .prepared_bytes = constants.bytes(),
          .seconds_per_call = kSecondsPerLaunch,
          .seconds_per_tile = seconds_to_stream_pixel(queue.gpu(), layer)};
}

}  // namespace tilewise::cuda
