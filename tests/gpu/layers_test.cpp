// Every method of every layer, beside the CPU's first.

#include <set>

#include "../unit/outliers.hpp"
#include "base/grid.hpp"
#include "rig.hpp"

namespace tilewise {
namespace {

constexpr int kSamples = 2;
constexpr Extent kVolume = {2, 9, 14};
constexpr Extent kPoint = {1, 1, 1};

class Layers : public testing::Test {
 protected:
  Held noise(int channels, const Extent& extent = kVolume, double low = -2, double high = 2) {
    return Held(DType::f32, channels, Box::of(extent), kSamples).randomize(random_, low, high);
  }
  Held labels(int classes) {
    const Held values = noise(1, kVolume, 0, classes);
    for (Index i = 0; i < values.count(); ++i) values.set(i, std::floor(values[i]));
    return values;
  }
  std::vector<float> floats(Index count) { return random_floats(count, random_()); }

  // Returns the CPU's result. A reduction's has one pixel.
  Held check(const Op& op, const std::vector<Held>& inputs, int channels,
             const Extent& extent = kVolume, Precision precision = Precision::fp32,
             double share = 2e-5) {
    const Extent first = inputs[0].view.box.extent();
    Layer layer = {op,
                   is_reduction(op) ? first : extent,
                   channels,
                   kSamples,
                   1,
                   Precision::fp32,
                   static_cast<int>(inputs.size()),
                   first};
    const Held expected = run(*rig_.cpu, layer, rig_.cpu->algorithms(layer).front(), inputs);
    layer.precision = precision;
    for (const Held& input : inputs)
      layer.dtypes.push_back(input.view.box.volume() > 1 ? stored_ : DType::f32);
    layer.dtypes.push_back(is_reduction(op) ? DType::f32 : stored_);
    for (const AlgorithmInfo& method : rig_.gpu->algorithms(layer)) {
      SCOPED_TRACE(method.algorithm);
      const Held actual = run(*rig_.gpu, layer, method, inputs);
      expect_near(actual, expected, share);
      // A real GPU could add in another order each time.
      if (simulator() == nullptr) expect_near(run(*rig_.gpu, layer, method, inputs), actual);
      used_.insert(method.algorithm);
    }
    return expected;
  }

  Convolution convolution(const std::array<SlidingWindow, 3>& window, std::vector<int> ins,
                          int outs, int groups, bool transposed) {
    Convolution op = {window, transposed, groups,       std::move(ins),
                      outs,   {},         floats(outs), floats(outs)};
    op.weights = Weights(floats(op.in_channels() / groups * outs * volume(op.kernel())));
    return op;
  }

  Rig rig_;
  std::mt19937 random_{0};
  std::set<Algorithm> used_;
  DType stored_ = DType::f32;  // The type of the GPU's tensors.

 private:
  // In two calls.
  static Held run(Device& device, const Layer& layer, const AlgorithmInfo& method,
                  const std::vector<Held>& inputs) {
    const bool reduces = is_reduction(layer.op);
    const Held result(DType::f32, layer.channels, Box::of(reduces ? kPoint : layer.extent),
                      is_one_of<ConvBackwardWeights>(layer.op) ? 1 : kSamples);
    const auto dtype = [&](size_t i) {
      return layer.dtypes.empty() ? DType::f32 : layer.dtypes[i];
    };
    const Placed out(device, result.view, dtype(inputs.size()));
    std::vector<Placed> placed;
    std::vector<View> views;
    for (const Held& input : inputs) {
      View& view =
          views.emplace_back(placed.emplace_back(device, input.view, dtype(placed.size())).view);
      if (view.box.volume() > 1 || is_one_of<Vjp>(layer.op)) continue;
      view.box = Box::of(layer.extent);
      view.stride = {};
    }
    const std::unique_ptr<Kernel> kernel = device.prepare(layer, method.algorithm);
    kernel->reset();
    for (const Box& box : halves(Box::of(layer.extent))) {
      const auto workspace = device.allocate(method.workspace_bytes(box.extent(), kSamples));
      if (reduces) views[0] = placed[0].view.crop(box);
      kernel->run({views, reduces ? out.view : out.view.crop(box), workspace.get()});
    }
    kernel->finish(out.view);
    device.synchronize();
    device.copy_sync(out.view, result.view);
    return result;
  }
};

TEST_F(Layers, Activations) {
  using Kind = Activation::Kind;
  for (int kind = 0; kind <= static_cast<int>(Kind::greater); ++kind) {
    SCOPED_TRACE(kind);
    const Activation op = {static_cast<Kind>(kind), 1.5F, 0.4F};
    const bool is_rooted = op.kind == Kind::log || op.kind == Kind::power || op.kind == Kind::sqrt;
    const Held x = noise(5, kVolume, is_rooted ? 0.1 : -6, 6);
    check(op, {x}, 5);
    check(Vjp{op}, {noise(5), x}, 5);
  }
  const ReluClip relu_clip = {0.1F, -0.15F, 1};
  check(Vjp{relu_clip}, {noise(5), check(relu_clip, {noise(5)}, 5)}, 5);
  const ChannelAffine affine = {floats(5), floats(5), floats(5)};
  check(affine, {noise(5)}, 5);
  check(ChannelAffine{floats(5), floats(5), {}, relu_clip}, {noise(2), noise(3)}, 5);
  check(Vjp{affine}, {noise(5), noise(5)}, 5);
  check(Dropout{0.3F, 5}, {noise(5)}, 5);
}

TEST_F(Layers, Binaries) {
  for (int kind = 0; kind <= static_cast<int>(Binary::Kind::where); ++kind) {
    const Binary op = {static_cast<Binary::Kind>(kind)};
    check(op, {labels(2), noise(5, kVolume, 0.5)}, 5);
    check(op, {noise(5), noise(5, kPoint, 0.5)}, 5);
  }
  check(Concat{}, {noise(2), noise(3)}, 5);
}

TEST_F(Layers, AcrossChannels) {
  check(ArgMax{}, {noise(6)}, 1);
  for (const bool flag : {false, true}) {
    check(Vjp{Softmax{flag}}, {noise(6), check(Softmax{flag}, {noise(6)}, 6)}, 6);
    check(ChannelPool{flag}, {noise(6)}, 2);
    check(Vjp{ChannelPool{flag}}, {noise(2), noise(6)}, 6);
  }
  const DepthToSpace shuffle = {{1, 2, 2}, {0, 4, 1, 5, 2, 2, 3, 0}};
  const Extent doubled = {2, 18, 28};
  check(shuffle, {noise(6)}, 2, doubled);
  check(Vjp{shuffle}, {noise(2, doubled)}, 6);
}

TEST_F(Layers, Statistics) {
  using Kind = GlobalPool::Kind;
  const Held x = noise(6);
  for (const Kind kind : {Kind::mean, Kind::sum, Kind::maximum}) {
    check(GlobalPool{kind}, {x}, 6);
    check(PlanePool{{kind}}, {x}, 6, {2, 1, 1});
  }
  check(Vjp{GlobalArgMax{kVolume}}, {noise(6, kPoint), check(GlobalArgMax{kVolume}, {x}, 12)}, 6);
  const Normalize norm = {3, 1e-3F, floats(6), floats(6), {.low = 0}};
  check(norm, {x}, 6);
  check(Vjp{norm}, {noise(6), x}, 6);
  for (const bool across_batch : {false, true}) {
    const Held dy = noise(6);
    const Held moments = check(GlobalPool{Kind::moments, 3, 1e-3, across_batch}, {x}, 12);
    const Held products =
        check(GlobalPool{Kind::sum_of_products, 1, 0, across_batch}, {dy, x, moments}, 12);
    check(GlobalPool{Kind::sum_of_products}, {dy, x}, 12);
    check(norm, {x, moments}, 6);
    check(Vjp{norm, 0.01F}, {dy, x, moments, products}, 6);
    check(Vjp{norm}, {dy, x, moments, products, noise(1, kVolume, 0, 0.01)}, 6);
  }
}

TEST_F(Layers, Resamplings) {
  using Filter = ResizeMap::Filter;
  const auto along = [](auto rule) {
    return std::array{AxisMap{PoolMap{}, kVolume[kZ]}, AxisMap{rule, kVolume[kY]},
                      AxisMap{rule, kVolume[kX]}};
  };
  const PoolMap pool = {{.kernel = 3, .stride = 2, .pad_begin = 1, .pad_end = 1}};
  const Extent pooled = {2, 5, 7};
  const std::pair<Resample, Extent> cases[] = {
      {{along(pool)}, pooled},
      {{along(ResizeMap{2, -1, 4, Filter::nearest})}, {2, 18, 28}},
      {{along(ResizeMap{2, -1, 4, Filter::cubic})}, {2, 18, 28}},
      {{along(PadMap{2, Border::reflect})}, {2, 13, 18}},
      {{along(PadMap{2}), false, 3}, {2, 13, 18}}};
  for (const auto& [op, extent] : cases) {
    check(op, {noise(3)}, 3, extent);
    check(Vjp{op}, {noise(3, extent)}, 3);
  }
  const Resample largest = {along(pool), true};
  check(largest, {noise(3)}, 3, pooled);
  const Held places = check(Resample{along(pool), true, 0, true}, {noise(3)}, 3, pooled);
  check(Vjp{largest}, {noise(3, pooled), places}, 3);
}

TEST_F(Layers, Losses) {
  using enum Loss::Kind;
  const Held shares = noise(3, kVolume, 0, 1);
  const std::pair<Loss, Held> cases[] = {{{cross_entropy, {1, 2, 0.5F}, 3}, labels(4)},
                                         {{dice}, labels(3)},
                                         {{dice}, shares},
                                         {{binary_cross_entropy}, shares},
                                         {{squared_error}, noise(3)}};
  for (const auto& [loss, target] : cases) {
    std::vector inputs = {noise(3), target};
    const Held totals = check(LossReduce{loss}, inputs, LossReduce::size_for(3));
    if (loss.kind == dice) inputs.push_back(totals);
    check(LossGradient{loss}, inputs, 3);
  }
}

struct ConvolutionCase {
  SlidingWindow window;
  int rank;
  std::vector<int> ins;
  int outs;
  int groups = 1;

  std::array<SlidingWindow, 3> windows() const {
    return {rank == 3 ? window : SlidingWindow{}, window, window};
  }
  int in_channels() const { return std::reduce(ins.begin(), ins.end()); }
};

const ConvolutionCase kConvolutions[] = {{{3, 1, 1, 1, 1}, 2, {3, 5}, 8},
                                         {{5, 1, 1, 0, 0}, 2, {4}, 3},
                                         {{1}, 2, {5, 2}, 9},
                                         {{1, 2}, 2, {4}, 8},
                                         {{3, 2, 1, 0, 1}, 3, {2}, 4},
                                         {{3, 1, 2, 2, 2}, 2, {6}, 4, 2},
                                         {{3, 2, 1, 1, 1}, 2, {6}, 6, 6},
                                         {{2, 3}, 2, {3}, 2},
                                         {{3, 1, 1, 0, 2}, 3, {2}, 3},
                                         {{2, 2}, 2, {8}, 4},
                                         {{2, 2, 1, 1, 0}, 3, {3}, 2},
                                         {{1}, 2, {8}, 12}};

// The sizes that a window slides over, and that it makes.
std::array<Extent, 2> sizes_of(const ConvolutionCase& shape) {
  const Extent large = {shape.rank == 3 ? 5 : 1, 11, 70};
  Extent small{};
  for (const int a : kAxes) {
    const SlidingWindow window = shape.windows()[a];
    small[a] = (large[a] + window.pad_begin + window.pad_end - window.span()) / window.stride + 1;
  }
  return {large, small};
}

TEST_F(Layers, ConvolutionsInEveryPrecision) {
  const std::pair<Precision, double> precisions[] = {{Precision::fp32, 1e-4},
                                                     {Precision::tf32, 5e-3},
                                                     {Precision::fp16, 5e-3},
                                                     {Precision::bf16, 3e-2}};
  for (const ConvolutionCase& shape : kConvolutions) {
    for (const bool transposed : {false, true}) {
      SCOPED_TRACE(testing::Message()
                   << &shape - kConvolutions << (transposed ? " transposed" : ""));
      const Extent from = sizes_of(shape)[transposed ? 1 : 0];
      const Extent to = sizes_of(shape)[transposed ? 0 : 1];
      Convolution op =
          convolution(shape.windows(), transposed ? std::vector{shape.in_channels()} : shape.ins,
                      shape.outs, shape.groups, transposed);
      std::vector<Held> inputs;
      inputs.reserve(op.input_channels.size() + 1);
      for (const int channels : op.input_channels) inputs.push_back(noise(channels, from));
      op.residual = !transposed;
      if (op.residual) {
        op.relu_clip = {0.1F};
        op.activation = Activation{Activation::Kind::softplus};
        inputs.push_back(noise(shape.outs, to));
        inputs[0].set(inputs[0].count() / 3, NAN);
        inputs[0].set(0, 1e2);
      }
      for (const auto& [precision, share] : precisions)
        check(op, inputs, shape.outs, to, precision, share);
    }
  }
  for (const Algorithm name :
       {"direct", "cublas", "cublas-winograd", "cudnn", "cudnn-tf32", "cudnn-fp16", "cudnn-bf16"})
    EXPECT_TRUE(used_.contains(name)) << name;
}

TEST_F(Layers, TensorsMayHaveSixteenBits) {
  for (const auto& [precision, dtype, share] :
       {std::tuple{Precision::fp16, DType::f16, 5e-3}, {Precision::bf16, DType::bf16, 4e-2}}) {
    stored_ = dtype;
    const auto check_layer = [&](const Op& op, const std::vector<Held>& inputs, int channels,
                                 const Extent& extent = kVolume) {
      return check(op, inputs, channels, extent, precision, share);
    };
    for (const bool transposed : {false, true}) {
      const SlidingWindow window = {3, 1, 1, 1, 1};
      Convolution op = convolution({SlidingWindow{}, window, window}, {8, 16}, 16, 1, transposed);
      op.relu_clip = {.low = 0};
      op.residual = true;
      check_layer(op, {noise(8), noise(16), noise(16)}, 16);
      check_layer(convolution({window, window, window}, {16}, 16, 16, transposed), {noise(16)}, 16);
    }
    const SlidingWindow abutting = {2, 2};
    for (const Extent& from : {kVolume, Extent{1, 9, 3}}) {
      check_layer(convolution({SlidingWindow{}, abutting, abutting}, {16}, 8, 1, true),
                  {noise(16, from)}, 8, {from[kZ], 2 * from[kY], 2 * from[kX]});
    }
    const AxisMap halved = {PoolMap{{.kernel = 2, .stride = 2}}, kVolume[kX]};
    check_layer(Resample{{AxisMap{PoolMap{}, kVolume[kZ]}, {PoolMap{}, kVolume[kY]}, halved}, true},
                {noise(16)}, 16, {2, 9, 7});
    check_layer(Activation{Activation::Kind::swish}, {noise(16)}, 16);
    check_layer(ReluClip{0.1F}, {noise(16)}, 16);
    check_layer(ChannelAffine{floats(16), floats(16)}, {noise(3), noise(13)}, 16);
    check_layer(Binary{Binary::Kind::multiply}, {noise(16), noise(16, kPoint)}, 16);
    check_layer(Concat{}, {noise(8), noise(8)}, 16);
    const Held x = noise(16);
    const Held moments = check_layer(GlobalPool{GlobalPool::Kind::moments, 1, 1e-3}, {x}, 32);
    check_layer(Normalize{1, 1e-3F, floats(16), floats(16)}, {x, moments}, 16);
  }
}

TEST_F(Layers, LargeReductionsAreFolded) {
  const Held x = noise(3, {1, 40, 50});
  for (const auto kind : {GlobalPool::Kind::mean, GlobalPool::Kind::maximum})
    check(GlobalPool{kind}, {x}, 3);
  check(LossReduce{{Loss::Kind::squared_error}}, {x, noise(3, {1, 40, 50})},
        LossReduce::size_for(3));
}

std::vector<float> output_of(Device& device, const OutlierCase& one, const AlgorithmInfo& method) {
  const Layer layer = one.layer();
  std::vector<float> result = one.blank();
  const Placed out(device, one.view_of(result));
  std::vector<Placed> placed;
  std::vector<View> views;
  views.reserve(one.inputs().size());
  for (const View& input : one.inputs()) views.push_back(placed.emplace_back(device, input).view);
  const std::unique_ptr<Kernel> kernel = device.prepare(layer, method.algorithm);
  const auto workspace = device.allocate(method.workspace_bytes(layer.extent, layer.batch));
  kernel->run({views, out.view, workspace.get()});
  device.synchronize();
  device.copy_sync(out.view, one.view_of(result));
  return result;
}

TEST_F(Layers, AnOutlierStaysWithinItsReceptiveField) {
  for (OutlierCase& one : std::array{OutlierCase(3, 18, {1, 3, 3}, {1, 15, 26}, true),
                                     OutlierCase(2, 4, {3, 3, 3}, {2, 15, 26}, false)}) {
    one.add_outliers(NAN);
    const std::vector<double> expected = one.expected();
    for (const AlgorithmInfo& method : rig_.gpu->algorithms(one.layer())) {
      for (const float value : kOutliers) {
        one.add_outliers(value);
        EXPECT_LT(OutlierCase::error_of(output_of(*rig_.gpu, one, method), expected), 5e-5)
            << method.algorithm << ' ' << value;
      }
      used_.insert(method.algorithm);
    }
  }
  EXPECT_TRUE(used_.contains("cublas-winograd"));
}

TEST_F(Layers, GradientsByWeights) {
  for (const ConvolutionCase& shape : kConvolutions) {
    SCOPED_TRACE(&shape - kConvolutions);
    const auto [large, small] = sizes_of(shape);
    const ConvBackwardWeights op = {shape.windows(), shape.groups, shape.outs, shape.in_channels()};
    const std::vector inputs = {noise(shape.outs, small), noise(shape.in_channels(), large)};
    check(op, inputs, static_cast<int>(op.weights()), kPoint, Precision::fp32, 1e-4);
    check(op, inputs, static_cast<int>(op.weights()), kPoint, Precision::bf16, 5e-3);
  }
  EXPECT_TRUE(used_.contains("cudnn"));
}

}  // namespace
}  // namespace tilewise
