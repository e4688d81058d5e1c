#include "backend/cuda/layers/algorithms.hpp"

namespace tilewise::cuda {
namespace {

// Enough sums in flight to fill a GPU. They are folded into few enough slices for one thread.
constexpr Index kWantedSums = Index{1} << 19;
constexpr Index kLeastPixelsPerSlice = 8;
constexpr Index kFoldedSlices = 64;
// The positions of maxima are not folded.
constexpr Index kMostArgMaxSlices = 1024;

// The partial results of one layer.
class Reducer {
 public:
  Reducer(const Queue& queue, const Layer& layer, Constants& constants, Index pixels)
      : queue_(&queue), batch_(layer.batch) {
    const Index sums = Index{layer.batch} * layer.channels;
    const bool folds = !is_one_of<GlobalArgMax>(layer.op);
    const Index slices =
        std::clamp<Index>(std::min(kWantedSums / sums, pixels / kLeastPixelsPerSlice), 1,
                          folds ? kWantedSums : kMostArgMaxSlices);
    folded_ = partials = {constants.allocate<double>(sums * slices), slices, layer.channels};
    if (folds && slices > kFoldedSlices)
      folded_ = {constants.allocate<double>(sums * kFoldedSlices), kFoldedSlices, layer.channels};
    const auto* pool = std::get_if<PlanePool>(&layer.op) != nullptr
                           ? &std::get<PlanePool>(layer.op).statistic
                           : std::get_if<GlobalPool>(&layer.op);
    is_maximum_ = pool != nullptr && pool->kind == GlobalPool::Kind::maximum;
  }

  // Returns the partial results in few slices, and leaves `partials` as they are if they are many.
  const kernel::Partials& fold() const {
    if (folded_.slices < partials.slices)
      queue_->launch({{0, batch_}, Box::of({1, 1, folded_.slices}), folded_.channels},
                     kernel::FoldSlices{partials, folded_, is_maximum_});
    return folded_;
  }

  void reset(double value) const {
    queue_->launch(slices(partials.channels), kernel::ResetPartials{partials, value});
  }

  // Launches `make(pixels)` with `channels` threads for each slice.
  template <class Make>
  void add(const Box& box, Index channels, Make make) const {
    Domain{{0, 1}, box}.for_each_piece(
        [&](const IndexRange& pixels) { queue_->launch(slices(channels), make(pixels)); });
  }

  void pool(const GlobalPool& op, Inputs inputs, const Box& box) const {
    const auto input = [&](size_t i) {
      return i < inputs.size() ? Tensor::of(inputs[i]) : Tensor{};
    };
    add(box, inputs[0].channels, [&](const IndexRange& pixels) {
      return kernel::Accumulate{input(0), input(1), input(2), pixels, partials, op.kind};
    });
  }

  void write_pool(const GlobalPool& op, Index pixels, const View& out) const {
    queue_->launch(Domain::of(out),
                   kernel::WriteStatistic{Tensor::of(out), fold(), op, batch_, pixels});
  }

  PartialSums partial_sums(Index pixels = 0) const {
    PartialSums found = {std::vector<double>(batch_ * folded_.slices * folded_.channels), pixels};
    const auto bytes = std::as_writable_bytes(std::span(found.values));
    queue_->download(fold().values.address, bytes.data(), std::ssize(bytes));
    queue_->synchronize();
    return found;
  }

  kernel::Partials partials{};

 private:
  Domain slices(Index channels) const {
    return {{0, batch_}, Box::of({1, 1, partials.slices}), channels};
  }

  const Queue* queue_;
  Index batch_;
  kernel::Partials folded_{};
  bool is_maximum_;
};

Launches pool_launches(const Reducer& reducer, const GlobalPool& op) {
  const auto pixels = std::make_shared<Index>(0);
  return {[=](Inputs inputs, const View&, Address) {
            *pixels += inputs[0].box.volume();
            reducer.pool(op, inputs, inputs[0].box);
          },
          [=] {
            *pixels = 0;
            reducer.reset(pool_identity(op));
          },
          [=](const View& out) { reducer.write_pool(op, *pixels, out); },
          [=] { return reducer.partial_sums(*pixels); }};
}

Launches plane_launches(const Reducer& reducer, const GlobalPool& op) {
  return {[=](Inputs inputs, const View& out, Address) {
    for (Index z = out.box[kZ].begin; z < out.box[kZ].end; ++z) {
      const Box plane = inputs[0].box.with(kZ, {z, z + 1});
      reducer.reset(pool_identity(op));
      reducer.pool(op, inputs, plane);
      reducer.write_pool(op, plane.volume(), out.crop(out.box.with(kZ, plane[kZ])));
    }
  }};
}

Launches peak_launches(const Queue& queue, const Reducer& reducer, const GlobalArgMax& op) {
  return {[=](Inputs inputs, const View&, Address) {
            reducer.add(inputs[0].box, inputs[0].channels, [&](const IndexRange& pixels) {
              return kernel::AccumulateArgMax{Tensor::of(inputs[0]), pixels, reducer.partials, op};
            });
          },
          [=] { reducer.reset(-HUGE_VAL); },
          [=, &queue](const View& out) {
            queue.launch(Domain::of(out), kernel::WriteArgMax{Tensor::of(out), reducer.partials});
          },
          [=] { return reducer.partial_sums(); }};
}

Launches loss_launches(const Queue& queue, const Reducer& reducer, const DeviceLoss& loss_params,
                       bool is_dice) {
  return {[=](Inputs inputs, const View&, Address) {
            reducer.add(inputs[0].box, 1, [&](const IndexRange& pixels) {
              return kernel::AccumulateLoss{Tensor::of(inputs[0]), Tensor::of(inputs[1]), pixels,
                                            reducer.partials, loss_params.params_for(inputs)};
            });
          },
          [=] { reducer.reset(0); },
          [=, &queue](const View& out) {
            queue.launch(Domain::of(out).with_channels(1),
                         kernel::WriteLoss{Tensor::of(out), reducer.fold(), is_dice});
          },
          [=] { return reducer.partial_sums(); }};
}

}  // namespace

Launches reduction_launches(Queue& queue, const Layer& layer, Constants& constants) {
  const Reducer reducer(queue, layer, constants, volume(layer.input_extent));
  if (const auto* op = std::get_if<GlobalPool>(&layer.op)) return pool_launches(reducer, *op);
  if (const auto* op = std::get_if<PlanePool>(&layer.op))
    return plane_launches(reducer, op->statistic);
  if (const auto* op = std::get_if<GlobalArgMax>(&layer.op))
    return peak_launches(queue, reducer, *op);
  const Loss& loss = std::get<LossReduce>(layer.op).loss;
  return loss_launches(queue, reducer, {loss, constants}, loss.kind == Loss::Kind::dice);
}

}  // namespace tilewise::cuda
