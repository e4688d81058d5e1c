#include "backend/cuda/light_layers.hpp"

#include "backend/cuda/reduction_layers.hpp"
#include "backend/tap_table.hpp"
#include "core/fail.hpp"

namespace tilewise::cuda {
namespace {

// The most taps that one output position has.
Index most_taps(const AxisMap& map) {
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

class LightLauncher {
 public:
  LightLauncher(Queue& queue, const Layer& layer, Constants& constants)
      : queue_(queue), layer_(layer), constants_(constants) {}

  Launches operator()(const Rectifier& op) const {
    return each_value([op](const Call& call) { return kernel::Rectify{call[0], call.out, op}; });
  }
  Launches operator()(const Activation& op) const {
    return each_value([op](const Call& call) { return kernel::Activate{call[0], call.out, op}; });
  }
  Launches operator()(const ChannelAffine& op) const {
    const Pointer scale = put(op.scale);
    const Pointer negative = op.negative_scale.empty() ? scale : put(op.negative_scale);
    return each_value([=, shift = put(op.shift)](const Call& call) {
      return kernel::Scale{call[0], call.out, scale, negative, shift};
    });
  }
  Launches operator()(const Binary& op) const {
    return each_value(
        [op](const Call& call) { return kernel::Combine{call[0], call[1], call.out, op}; });
  }
  Launches operator()(const Dropout& op) const {
    return each_value([op](const Call& call) { return kernel::Drop{call[0], call.out, op}; });
  }
  Launches operator()(const Shuffle& op) const {
    return each_value([block = op.block, channels = put(op.channels)](const Call& call) {
      return kernel::Rearrange{call[0], call.out, block, channels};
    });
  }
  Launches operator()(const Softmax& op) const {
    return each_pixel([op](const Call& call) { return kernel::Normalize{call[0], call.out, op}; });
  }
  Launches operator()(const ArgMax& /*op*/) const {
    return each_pixel([](const Call& call) { return kernel::FindLargest{call[0], call.out}; });
  }
  Launches operator()(const ChannelPool& op) const {
    return each_value(
        [op](const Call& call) { return kernel::PoolChannels{call[0], call.out, op}; });
  }
  Launches operator()(const Standardize& op) const {
    const kernel::Gains gains = {put(op.gain), put(op.bias), op.rectifier};
    if (layer_.inputs > 1) {
      return each_value([gains](const Call& call) {
        return kernel::StandardizeImage{call[0], call[1], call.out, gains};
      });
    }
    return each_of(layer_.channels / op.group, [gains, &op](const Call& call) {
      return kernel::StandardizeGroups{call[0], call.out, op.group, op.epsilon, gains};
    });
  }
  Launches operator()(const Concat& /*op*/) const {
    return {[&queue = queue_](Inputs inputs, const View& out, Address) {
      int first = 0;
      for (const View& input : inputs) {
        const View part =
            out.channel_range(std::exchange(first, first + input.channels), input.channels);
        queue.launch(Domain::of(part), kernel::Copy{Tensor::of(input), Tensor::of(part)});
      }
    }};
  }
  Launches operator()(const Resample& op) const { return gathering(op, false); }
  Launches operator()(const Pullback& op) const {
    return std::visit([&](const auto& layer) { return pull_back(layer, op.share); }, op.layer);
  }
  Launches operator()(const LossGradient& op) const {
    return each_pixel([criteria = LossCriteria(op.loss, constants_)](const Call& call) {
      return kernel::SlopeOfLoss{call[0], call[1], call[2], call.out,
                                 criteria.between(call.inputs)};
    });
  }
  Launches operator()(const auto& /*op*/) const {
    return reduction_launches(queue_, layer_, constants_);
  }

 private:
  template <class T>
  Pointer<T> put(const std::vector<T>& values) const {
    return constants_.put(values);
  }

  // One launch, with this many sites in each pixel of the output.
  template <class Make>
  Launches each_of(Index channels, Make make) const {
    return {[&queue = queue_, channels, make](Inputs inputs, const View& out, Address) {
      queue.launch(Domain::of(out).with_channels(channels), make(Call{inputs, Tensor::of(out)}));
    }};
  }
  Launches each_value(auto make) const { return each_of(layer_.channels, make); }
  Launches each_pixel(auto make) const { return each_of(1, make); }

  Launches gathering(const Resample& op, bool backward) const {
    using Kind = kernel::Gather::Kind;
    kernel::Gather body = {.kind = !op.maximum ? Kind::sum
                                   : backward  ? Kind::sum_by_places
                                   : op.places ? Kind::places
                                               : Kind::maximum,
                           .is_backward = backward,
                           .fill = backward ? 0 : op.fill};
    for (const int a : kAxes) {
      const Interval made = {0, layer_.extent[a]};
      const Interval given = {0, layer_.input_extent[a]};
      const Index most = (backward ? given : made).size() * most_taps(op.axes[a]);
      body.axes[a] = {constants_.room<Tap>(most), constants_.room<Index>(made.size() + 1)};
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

  Launches pull_back(const Rectifier& op, float /*share*/) const {
    return each_value(
        [op](const Call& call) { return kernel::Unrectify{call[0], call[1], call.out, op}; });
  }
  Launches pull_back(const Activation& op, float /*share*/) const {
    return each_value(
        [op](const Call& call) { return kernel::Deactivate{call[0], call[1], call.out, op}; });
  }
  Launches pull_back(const ChannelAffine& op, float /*share*/) const {
    return each_value([scale = put(op.scale), negative = put(op.negative_scale)](const Call& call) {
      return kernel::Unscale{call[0], call[1], call.out, scale, negative};
    });
  }
  Launches pull_back(const Softmax& op, float /*share*/) const {
    return each_pixel(
        [op](const Call& call) { return kernel::Unnormalize{call[0], call[1], call.out, op}; });
  }
  Launches pull_back(const ChannelPool& op, float /*share*/) const {
    return {[&queue = queue_, op](Inputs inputs, const View& out, Address) {
      const Call call = {inputs, Tensor::of(out)};
      queue.launch(Domain::of(out).with_channels(inputs[0].channels),
                   kernel::UnpoolChannels{call[0], call[1], call.out, op});
    }};
  }
  Launches pull_back(const Shuffle& op, float /*share*/) const {
    return each_pixel([block = op.block, channels = put(op.channels)](const Call& call) {
      return kernel::Unarrange{call[0], call.out, block, channels};
    });
  }
  Launches pull_back(const Resample& op, float /*share*/) const { return gathering(op, true); }
  Launches pull_back(const Peak& op, float /*share*/) const {
    return each_value(
        [op](const Call& call) { return kernel::Unpeak{call[0], call[1], call.out, op}; });
  }
  Launches pull_back(const Standardize& op, float share) const {
    const Pointer gain = put(op.gain);
    if (layer_.inputs > 2) {
      return each_value([gain, share, &op](const Call& call) {
        return kernel::UnstandardizeImage{call[0],  call[1],  call[2], call[3], call[4],
                                          call.out, op.group, share,   gain};
      });
    }
    return each_of(layer_.channels / op.group, [gain, &op](const Call& call) {
      return kernel::UnstandardizeGroups{call[0], call[1], call.out, op.group, op.epsilon, gain};
    });
  }

  Queue& queue_;
  const Layer& layer_;
  Constants& constants_;
};

}  // namespace

Launches light_launches(Queue& queue, const Layer& layer, Constants& constants) {
  return std::visit(LightLauncher(queue, layer, constants), layer.op);
}

Method light_method(Queue& queue, const Layer& layer) {
  constexpr double kShareOfBandwidth = 0.5;
  Constants constants;
  light_launches(queue, layer, constants);
  const double values = layer.values_read + (is_reduction(layer.op) ? 0 : layer.channels);
  return {.algorithm = is_reduction(layer.op) ? "reduce" : "pointwise",
          .prepared_bytes = constants.bytes(),
          .seconds_per_call = kSecondsPerLaunch,
          .seconds_per_tile =
              values * sizeof(float) / (kShareOfBandwidth * queue.gpu().bytes_per_second())};
}

}  // namespace tilewise::cuda
