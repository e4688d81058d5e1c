// Sums are float32 at three levels: a block's in registers, a kernel's own, and the output. That
// keeps the rounding of a sum over a whole slide near that of a sum over a few blocks.

#include "backend/cpu/conv/algorithms.hpp"
#include "backend/cpu/conv/wgrad/packing.hpp"
#include "backend/cpu/cost_model.hpp"
#include "backend/cpu/prefault.hpp"
#include "backend/cpu/row_iteration.hpp"

namespace tilewise::cpu {
namespace {

using namespace filters;

constexpr Index kFloat = sizeof(float);
constexpr Index kBlocksPerFlush = 1024;
constexpr Algorithm kDepthwise = "depthwise";

// While the sums are small, each thread has a copy. Otherwise the threads divide one copy, and each
// packs the block again.
Index max_private_bytes() { return cache_sizes().l2 * 3 / 4; }
constexpr Index kPrivateBlockTiles = 96;
constexpr Index kSharedBlockTiles = 192;
constexpr Index kDepthwiseBlockPixels = 32;
constexpr Index kMostBlockBytes = 8 * kMiB;

std::unique_ptr<Packing> packing_for(const ConvBackwardWeights& op, Algorithm algorithm) {
  if (algorithm == "winograd-2") return winograd_packing(op, fast_conv::Transform::f2x3);
  if (algorithm == "winograd-4") return winograd_packing(op, fast_conv::Transform::f4x3);
  return im2col_packing(op);
}

bool is_depthwise(const ConvBackwardWeights& op) {
  return op.groups > 1 && op.first_channels == op.groups && op.second_channels == op.groups;
}

// The sizes that follow from a packing.
struct Shape {
  Shape(const Packing& source, const Layer& layer) : packing(source) {
    const Index all = layer.batch * AlgorithmInfo{.tile = packing.tile}.tiles(layer.extent);
    shared = sum_floats() * kFloat > max_private_bytes() || all <= kPrivateBlockTiles;
    slots = std::clamp<Index>(std::min(all, kMostBlockBytes / slot_bytes()), 1,
                              shared ? kSharedBlockTiles : kPrivateBlockTiles);
  }

  Index second_vectors() const { return std::ssize(packing.used_lanes); }
  Index sum_floats() const {
    return packing.points * packing.first_vectors * second_vectors() * width * width;
  }
  Index slot_bytes() const {
    return packing.points * (packing.first_vectors + second_vectors()) * width * kFloat;
  }
  // Odd numbers of vectors spread an operand over the cache's sets.
  Index point_floats(Index vectors) const { return (vectors * (slots | 1) | 1) * width; }
  Index block_bytes() const {
    return packing.points * kFloat *
           (point_floats(packing.first_vectors) + point_floats(second_vectors()));
  }

  Product block_at(std::byte* space, Index used, float* sums) const {
    const auto operand = [&](float* data, Index vectors) {
      return Operand{data, vectors, (slots | 1) * width, point_floats(vectors)};
    };
    const Operand first = operand(reinterpret_cast<float*>(space), packing.first_vectors);
    return {first, operand(first.at(packing.points, 0), second_vectors()), packing.used_lanes, used,
            sums};
  }

  const Packing& packing;
  Index width = lanes();
  bool shared;
  Index slots;
};

// Holds sums for each slot, and adds them to the output as it finishes.
class SummingKernel : public Kernel {
 public:
  SummingKernel(Job& job, Index copies, Index floats)
      : job_(job),
        copies_(copies),
        floats_(floats),
        sums_(allocate_prefaulted(job, copies * floats * kFloat)) {}

  void reset() final {
    job_.parallel_for(job_.threads(), [&](Index i, int) {
      const Interval own = part_of(copies_ * floats_, i, job_.threads());
      std::fill_n(sums_of(0) + own.begin, own.size(), 0.0F);
    });
  }

  void finish(const View& output) final {
    for (Index copy = 1; copy < copies_; ++copy)
      std::transform(sums_of(0), sums_of(1), sums_of(copy), sums_of(0), std::plus{});
    add_to(output.row<float>(0, 0));
  }

 protected:
  const Job& job() const { return job_; }
  float* sums_of(Index copy) const { return sums_.as<float>() + copy * floats_; }
  virtual void add_to(float* gradient) const = 0;

 private:
  const Job& job_;
  Index copies_;
  Index floats_;
  Buffer sums_;
};

class ProductKernel final : public SummingKernel {
 public:
  ProductKernel(Job& job, std::unique_ptr<Packing> packing, const Shape& shape)
      : SummingKernel(job, shape.shared ? 1 : job.threads(), shape.sum_floats()),
        packing_(std::move(packing)),
        shape_(shape) {}

  void run(const KernelCall& call) const override {
    const View& first = call.inputs[0];
    const Index tiles =
        first.batch * AlgorithmInfo{.tile = packing_->tile}.tiles(first.box.extent());
    const Index blocks = ceil_div(tiles, shape_.slots);
    const Index vectors = packing_->first_vectors;
    const Interval own = call.own_part(packing_->points * vectors);
    for (Index i = 0; i < blocks; ++i) {
      const Interval numbers = part_of(tiles, i, blocks);
      const Product block = shape_.block_at(call.workspace, numbers.size(), sums_of(call.slot));
      packing_->pack(call.inputs, numbers, block);
      for (Index point = own.begin / vectors; point * vectors < own.end; ++point) {
        const Interval left = {own.begin - point * vectors, own.end - point * vectors};
        add_products(block, point, intersect(left, {0, vectors}));
      }
    }
  }

 private:
  void add_to(float* gradient) const override {
    job().parallel_for(packing_->parts,
                       [&](Index part, int) { packing_->add_to(sums_of(0), part, gradient); });
  }

  std::unique_ptr<Packing> packing_;
  Shape shape_;
};

// Its sums go [tap][channel].
class DepthwiseKernel final : public SummingKernel {
 public:
  DepthwiseKernel(Job& job, const ConvBackwardWeights& op)
      : SummingKernel(job, job.threads(), op.weights()), op_(op) {}

  void run(const KernelCall& call) const override {
    const View& first = call.inputs[0];
    const Index pixels = first.batch * first.box.volume();
    const Index blocks = ceil_div(pixels, kDepthwiseBlockPixels);
    for (Index i = 0; i < blocks; ++i) {
      for_each_row_span(first.box, part_of(pixels, i, blocks),
                        [&](Index, int sample, Point at, Index count) {
                          add_span(first.sample(sample), call.inputs[1].sample(sample), at, count,
                                   sums_of(call.slot));
                        });
    }
  }

 private:
  void add_span(const View& first, const View& second, Point at, Index count, float* sums) const {
    const SlidingWindow& across = op_.window[kX];
    for_each_row(Box::of(op_.kernel()), [&](Index k, Index j) {
      const Index z = op_.window[kZ].input_index(at[kZ], k);
      const Index y = op_.window[kY].input_index(at[kY], j);
      for (Index tap = 0; tap < across.kernel; ++tap, sums += op_.groups) {
        const Index origin = across.input_index(0, tap);
        const Interval inside =
            intersect(Interval{ceil_div(second.box[kX].begin - origin, across.stride),
                               ceil_div(second.box[kX].end - origin, across.stride)},
                      {at[kX], at[kX] + count});
        if (inside.empty() || !second.box[kZ].contains(z) || !second.box[kY].contains(y)) continue;
        add_depthwise(first.at<float>(at[kZ], at[kY], inside.begin), first.stride[kX] / kFloat,
                      second.at<float>(z, y, across.input_index(inside.begin, tap)),
                      across.stride * second.stride[kX] / kFloat, inside.size(), op_.groups, sums);
      }
    });
  }

  void add_to(float* gradient) const override {
    const Index taps = volume(op_.kernel());
    for (Index i = 0; i < op_.weights(); ++i)
      gradient[i] += sums_of(0)[i % taps * op_.groups + i / taps];
  }

  const ConvBackwardWeights& op_;
};

AlgorithmInfo depthwise_info(const Layer& layer, int threads) {
  constexpr double kSlowdown = 3;  // Each product takes two loads.
  const auto weights = static_cast<double>(layer.channels);
  return {.algorithm = kDepthwise,
          .prepared_bytes = Index{threads} * layer.channels * kFloat,
          .seconds_per_call = kSecondsPerCall,
          .seconds_per_tile = seconds_to_multiply(kSlowdown * weights, lanes()),
          .slots = threads,
          .pixels_per_flush = kBlocksPerFlush * kDepthwiseBlockPixels * threads};
}

AlgorithmInfo info_of(Algorithm algorithm, const Shape& shape, int threads) {
  const Packing& packing = shape.packing;
  const Index rows = std::reduce(packing.used_lanes.begin(), packing.used_lanes.end());
  const double products = seconds_to_multiply(
      static_cast<double>(packing.points * packing.first_vectors * shape.width * rows),
      shape.width);
  const double sums = seconds_to_move(2 * shape.sum_floats() * kFloat);
  const double packs = seconds_to_move(2 * shape.slot_bytes());
  const double tile = products + packs + sums / static_cast<double>(2 * shape.slots);
  const int copies = shape.shared ? 1 : threads;
  return {.algorithm = algorithm,
          .tile = packing.tile,
          .prepared_bytes = copies * shape.sum_floats() * kFloat,
          .workspace_per_call = shape.block_bytes(),
          .seconds_per_call = kSecondsPerCall,
          .seconds_per_tile = tile,
          .weight_seconds = sums,
          .gemm_share = products / tile,
          .max_parts = static_cast<int>(packing.points * packing.first_vectors),
          .repeated_share = packs / tile,
          .slots = copies,
          .pixels_per_flush = kBlocksPerFlush * shape.slots * volume(packing.tile) * copies};
}

}  // namespace

std::vector<AlgorithmInfo> weight_gradient_algorithms(const Layer& layer, int threads) {
  const auto& op = std::get<ConvBackwardWeights>(layer.op);
  if (is_depthwise(op)) return {depthwise_info(layer, threads)};
  std::vector<AlgorithmInfo> infos;
  for (const Algorithm algorithm : {"gemm", "winograd-2", "winograd-4"}) {
    if (const auto packing = packing_for(op, algorithm))
      infos.push_back(info_of(algorithm, Shape(*packing, layer), threads));
  }
  add_unpacked_algorithm(layer, infos);
  return infos;
}

std::unique_ptr<Kernel> prepare_weight_gradient(Job& job, const Layer& layer, Algorithm algorithm) {
  const auto& op = std::get<ConvBackwardWeights>(layer.op);
  if (algorithm == kDepthwise) return std::make_unique<DepthwiseKernel>(job, op);
  std::unique_ptr<Packing> packing = packing_for(op, algorithm);
  const Shape shape(*packing, layer);
  return std::make_unique<ProductKernel>(job, std::move(packing), shape);
}

}  // namespace tilewise::cpu
