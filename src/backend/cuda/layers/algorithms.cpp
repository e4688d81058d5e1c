#include "backend/cuda/layers/algorithms.hpp"
#include "backend/cuda/layers/direct.hpp"
#include "backend/cuda/layers/library_algorithms.hpp"
#include "base/error.hpp"

namespace tilewise::cuda {
namespace {

constexpr Algorithm kDirect = "direct";
// The workspace is estimated from tiles of this size, each with all of its halo.
constexpr Extent kPricedTile = {4, 8, 32};
// The libraries are asked about one tile, and about a call of this size.
constexpr Extent kUsualCall = {4, 32, 256};

ConvProblem problem_of(const Layer& layer) {
  if (const auto* op = std::get_if<ConvBackwardWeights>(&layer.op))
    return {ConvDirection::backward_filter,
            op->window,
            op->groups,
            op->second_channels,
            op->first_channels,
            layer.precision};
  const auto& op = std::get<Convolution>(layer.op);
  if (op.transposed)
    return {ConvDirection::backward_data,
            op.window,
            op.groups,
            op.out_channels,
            op.in_channels(),
            layer.precision};
  return {ConvDirection::forward, op.window,       op.groups,
          op.in_channels(),       op.out_channels, layer.precision};
}

Extent at_most(const Extent& a, const Extent& b) {
  return {std::min(a[kZ], b[kZ]), std::min(a[kY], b[kY]), std::min(a[kX], b[kX])};
}

// Returns the multiply-accumulates for each pixel of a call.
double macs_of(const ConvProblem& problem) {
  double products = static_cast<double>(volume(problem.kernel())) * problem.x_channels *
                    problem.y_channels / problem.groups;
  for (const SlidingWindow& window : problem.window)
    products /=
        problem.direction == ConvDirection::backward_data ? static_cast<double>(window.stride) : 1;
  return products;
}

// One call of a library, laid out in the workspace: x, y, and then the library's own workspace.
struct Packing {
  Packing(const ConvProblem& problem, LibraryAlgorithm& engine, const Domain& domain)
      : samples(domain.samples) {
    Box y_box = domain.box;
    for (const int a : kAxes) {
      if (problem.direction == ConvDirection::backward_data)
        y_box[a] = problem.window[a].covering(domain.box[a]);
    }
    if (y_box.empty()) return;
    const LibraryAlgorithm::Traits& traits = engine.traits;
    const auto place = [&](int channels, const Box& box, bool is_result) -> kernel::Operand {
      constexpr Index kAlignment = 256;
      const DType dtype = is_result ? traits.results : traits.operands;
      const Index size = size_of(dtype);
      const auto [sample, channel, axes] =
          dense_strides(problem, traits.channels_last, channels, box.extent());
      const Address data = std::exchange(
          operand_bytes, operand_bytes + round_up(samples.size() * sample * size, kAlignment));
      return {{data,
               box,
               {axes[kZ] * size, axes[kY] * size, axes[kX] * size},
               sample * size,
               channel * size,
               channels},
              dtype};
    };
    x = place(problem.x_channels, problem.covered_by(y_box),
              problem.direction == ConvDirection::backward_data);
    y = place(problem.y_channels, y_box, problem.direction == ConvDirection::forward);
    own_bytes = engine.workspace_bytes(samples.size(), y_box.extent());
  }

  bool fits(Index bytes) const { return own_bytes && operand_bytes + *own_bytes <= bytes; }

  // Returns the operand at its address, for kernels that index samples from the start of the batch.
  kernel::Operand in(Address workspace, kernel::Operand operand) const {
    operand.tensor.data += workspace - samples.begin * operand.tensor.batch_stride;
    return operand;
  }

  Interval samples;
  kernel::Operand x;
  kernel::Operand y;
  Index operand_bytes = 0;
  std::optional<Index> own_bytes;  // Unset if the engine cannot make the call.
};

// Returns nothing if the library cannot make a call of one tile.
std::optional<AlgorithmInfo> algorithm_info_of(const Queue& queue, const Layer& layer,
                                               const ConvProblem& problem,
                                               LibraryAlgorithm& engine) {
  constexpr Index kPaddingBytes = 512;
  constexpr double kShareOfBandwidth = 0.4;
  AlgorithmInfo info = {.algorithm = engine.traits.name,
                        .tile = at_most(layer.extent, kPricedTile),
                        .is_less_accurate = engine.traits.is_less_accurate};
  // A transposed convolution's input depends on where a tile lies. A longer tile covers every case.
  Box tile = Box::of(info.tile);
  for (const int a : kAxes)
    tile[a].end +=
        problem.direction == ConvDirection::backward_data ? problem.window[a].stride - 1 : 0;
  const Packing one(problem, engine, {{0, 1}, tile});
  if (!one.own_bytes) return std::nullopt;
  const Extent usual = at_most(layer.extent, kUsualCall);
  const Index more =
      Packing(problem, engine, {{0, layer.batch}, Box::of(usual)}).own_bytes.value_or(0) -
      *one.own_bytes;
  info.workspace_per_call = *one.own_bytes + kPaddingBytes;
  info.workspace_per_tile =
      one.operand_bytes + ceil_div(std::max<Index>(more, 0), layer.batch * info.tiles(usual));

  const double multiplying = macs_of(problem) * static_cast<double>(volume(info.tile)) /
                             (engine.traits.speed * queue.gpu().macs_per_second());
  const double packing = 2 * static_cast<double>(one.operand_bytes) /
                         (kShareOfBandwidth * queue.gpu().bytes_per_second());
  // A library's kernel reaches its speed only once it has some tens of microseconds of work.
  constexpr double kSecondsToFill = 3e-5;
  const auto launches = static_cast<double>(layer.inputs + 1 + engine.calls(layer.batch, usual));
  info.seconds_per_call = launches * kSecondsPerLaunch + kSecondsToFill;
  info.seconds_per_tile = multiplying + packing;
  info.gemm_share = multiplying / info.seconds_per_tile;
  return info;
}

LibraryAlgorithms engines_for(Queue& queue, const ConvProblem& problem) {
  // With one channel in a group there is nothing to multiply as matrices, and packing is all cost.
  if (problem.direction != ConvDirection::backward_filter && problem.groups > 1 &&
      problem.x_channels == problem.groups)
    return {};
  LibraryAlgorithms engines = cublas_algorithms(queue, problem);
  if (engines.empty() || problem.direction == ConvDirection::backward_data)
    std::ranges::move(cudnn_algorithms(queue, problem), std::back_inserter(engines));
  return engines;
}

bool lie_alike(const Tensor& own, const Tensor& packed, Interval samples) {
  constexpr Index kAlignment = 16;
  const auto is_alike = [&](int a) {
    return own.box[a].size() == 1 || own.stride[a] == packed.stride[a];
  };
  return own.box == packed.box && own.channels == packed.channels &&
         own.channel_stride == packed.channel_stride && std::ranges::all_of(kAxes, is_alike) &&
         (samples.size() == 1 || own.batch_stride == packed.batch_stride) &&
         (own.data + samples.begin * own.batch_stride) % kAlignment == 0;
}

// Runs an engine on as much of a call at a time as the method's workspace holds.
class PackedLayer {
 public:
  PackedLayer(Queue& queue, const Layer& layer, const std::shared_ptr<LibraryAlgorithm>& engine,
              Constants& constants)
      : queue_(queue),
        problem_(problem_of(layer)),
        engine_(engine),
        info_(algorithm_info_of(queue, layer, problem_, *engine).value()),
        direct_(queue, layer,
                engine->traits.channels_last ? FilterLayout::channels_last : FilterLayout::onnx,
                engine->traits.operands, constants) {}

  void operator()(Inputs inputs, const View& out, Address workspace) const {
    const Domain all =
        Domain::of(problem_.direction == ConvDirection::backward_filter ? inputs[0] : out);
    run(inputs, out, all, workspace,
        info_.workspace_bytes(all.box.extent(), static_cast<int>(all.samples.size())));
  }

 private:
  void run(Inputs inputs, const View& out, const Domain& part, Address workspace,
           Index bytes) const {
    if (part.count() == 0) return;
    const Packing packing(problem_, *engine_, part);
    if (packing.fits(bytes)) return run_packed(inputs, out, part, packing, workspace);
    if (part.samples.size() * info_.tiles(part.box.extent()) == 1)
      return direct_.run(inputs, out, part);
    for (const Domain& half : part.halves()) run(inputs, out, half, workspace, bytes);
  }

  std::pair<Domain, kernel::ThreadChannels> packing_domain(const Domain& values) const {
    const Index pairs = ceil_div(values.channels, kernel::ThreadChannels::kPairChannels);
    const kernel::ThreadChannels thread_channels = {!engine_->traits.channels_last, Divisor(pairs),
                                                    values.channels};
    if (!thread_channels.are_pairs)
      return {values.with_channels(ceil_div(values.channels, kernel::kQuadChannels)),
              thread_channels};
    return {{{values.samples.begin * pairs, values.samples.end * pairs}, values.box},
            thread_channels};
  }

  // Packs the input for the library, unless it already has the layout that the library needs.
  kernel::Operand pack(Inputs inputs, Interval samples, const kernel::Operand& to) const {
    if (const Tensor own = Tensor::of(inputs[0].crop(to.tensor.box));
        to.type == DType::f32 && lie_alike(own, to.tensor, samples))
      return {own};
    Index first = 0;
    for (const View& input : inputs) {
      const auto [domain, thread_channels] =
          packing_domain({samples, to.tensor.box, input.channels});
      queue_.launch(domain, kernel::Pack{Tensor::of(input), to, first, thread_channels});
      first += input.channels;
    }
    return to;
  }

  void run_packed(Inputs inputs, const View& out, const Domain& part, const Packing& packing,
                  Address workspace) const {
    kernel::Operand x = packing.in(workspace, packing.x);
    kernel::Operand y = packing.in(workspace, packing.y);
    const auto multiply = [&](Address weights) {
      const auto first_of = [&](const Tensor& all) {
        return all.data + part.samples.begin * all.batch_stride;
      };
      engine_->run(part.samples.size(), y.tensor.box.extent(), first_of(x.tensor), weights,
                   first_of(y.tensor), workspace + packing.operand_bytes, *packing.own_bytes);
    };
    if (problem_.direction == ConvDirection::backward_filter) {
      y = pack(inputs.first(1), part.samples, y);
      x = pack(inputs.last(1), part.samples, x);
      return multiply(address_of(out.data));
    }
    const bool is_forward = problem_.direction == ConvDirection::forward;
    kernel::Operand& given = is_forward ? x : y;
    given = pack(direct_.concatenated_inputs(inputs), part.samples, given);
    multiply(direct_.filters().data);
    const auto [domain, thread_channels] = packing_domain(part);
    queue_.launch(domain,
                  kernel::Unpack{is_forward ? y : x, direct_.direct_sum(given, 0), Tensor::of(out),
                                 direct_.epilogue(inputs), thread_channels});
  }

  Queue& queue_;
  ConvProblem problem_;
  std::shared_ptr<LibraryAlgorithm> engine_;
  AlgorithmInfo info_;
  DirectLayer direct_;
};

AlgorithmInfo direct_info(Queue& queue, const Layer& layer, const ConvProblem& problem) {
  // Each multiply-accumulate loads two values. The weight gradient has only one thread for each
  // weight.
  const double speed = problem.direction == ConvDirection::backward_filter ? 0.002 : 0.05;
  const double moved = (layer.values_read + problem.y_channels) * sizeof(float);
  return {.algorithm = kDirect,
          .seconds_per_call = layer.inputs * kSecondsPerLaunch,
          .seconds_per_tile = macs_of(problem) / (speed * queue.gpu().macs_per_second()) +
                              moved / queue.gpu().bytes_per_second()};
}

}  // namespace

std::vector<AlgorithmInfo> convolution_algorithms(Queue& queue, const Layer& layer) {
  const ConvProblem problem = problem_of(layer);
  const auto with_constants = [&](AlgorithmInfo info, DType dtype) {
    Constants constants;
    const DirectLayer counted(queue, layer, FilterLayout::onnx, dtype, constants);
    info.prepared_bytes = constants.bytes();
    return info;
  };
  std::vector<AlgorithmInfo> infos = {
      with_constants(direct_info(queue, layer, problem), DType::f32)};
  for (const std::shared_ptr<LibraryAlgorithm>& engine : engines_for(queue, problem)) {
    if (const std::optional<AlgorithmInfo> info = algorithm_info_of(queue, layer, problem, *engine))
      infos.push_back(with_constants(*info, engine->traits.operands));
  }
  if (const std::optional<AlgorithmInfo> info = winograd_algorithm(queue, layer))
    infos.push_back(*info);
  return infos;
}

Launches convolution_launches(Queue& queue, const Layer& layer, Algorithm algorithm,
                              Constants& constants) {
  if (algorithm == kWinograd) return winograd_launches(queue, layer, constants);
  if (algorithm == kDirect) {
    const DirectLayer direct(queue, layer, FilterLayout::outputs_last, DType::f32, constants);
    const bool is_gradient = is_one_of<ConvBackwardWeights>(layer.op);
    return {[=](Inputs inputs, const View& out, Address) {
      direct.run(inputs, out, Domain::of(is_gradient ? inputs[0] : out));
    }};
  }
  const LibraryAlgorithms engines = engines_for(queue, problem_of(layer));
  const auto engine =
      std::ranges::find(engines, algorithm, [](const auto& each) { return each->traits.name; });
  ensure(engine != engines.end(), "a layer is prepared for one of its methods");
  return {PackedLayer(queue, layer, *engine, constants)};
}

}  // namespace tilewise::cuda
