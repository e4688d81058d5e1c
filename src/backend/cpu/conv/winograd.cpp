#include <cmath>
#include <utility>

#include "backend/cpu/conv/algorithms.hpp"
#include "backend/cpu/conv/prepared_weights.hpp"
#include "backend/cpu/conv/winograd_fallback.hpp"
#include "backend/cpu/conv/winograd_microkernels.hpp"
#include "backend/cpu/cost_model.hpp"
#include "backend/cpu/gemm/matrix.hpp"
#include "backend/cpu/layers/row_kernels.hpp"
#include "base/error.hpp"
#include "base/grid.hpp"
#include "pipeline/job.hpp"

namespace tilewise::cpu {
namespace {

using namespace winograd;

constexpr Index kFloat = sizeof(float);
constexpr int kFewestChannels = 8;  // Below this the transforms cost more than they save.

// A block of tiles goes through all three stages. It aims at a quarter of this much of the L2
// cache.
Index usable_l2_bytes() { return cache_sizes().l2 * 25 / 32; }
// All fill whole tiles of a GEMM, on every instruction set.
constexpr Index kFewestBlockTiles = 24;
constexpr Index kMostBlockTiles = 48;
// Each block reads all weights, so where those come from main memory, blocks are larger.
constexpr Index kLargeBlockTiles = 72;
// Keeps the points of a tile from falling into one set of the cache.
constexpr Index kPointSkew = 16;

// An int16 row's rounding error grows with the root of its terms, and the transforms of eight
// points amplify it several times more than the others.
constexpr Index kMostTermsOfEightPoints = 64;

struct Variant {
  Algorithm name;
  Transform transform;
  Interval kernels;
  bool staged = false;   // The block is the whole call.
  Algorithm in_float32;  // Set only if this one is in int16.

  bool is_int16() const { return !in_float32.empty(); }
};
constexpr Variant kVariants[] = {
    {"winograd-2", Transform::f2x3, {3, 4}},
    {"winograd-4", Transform::f4x3, {3, 4}},
    {"winograd-4-staged", Transform::f4x3, {3, 4}, true},
    {"winograd-6", Transform::f6x3, {3, 4}},
    {"winograd-4x5", Transform::f4x5, {5, 6}},
    {"winograd-4x5-staged", Transform::f4x5, {5, 6}, true},
    {"fft", Transform::fourier, kFourierKernels},
    {"winograd-2-int16", Transform::f2x3, {3, 4}, false, "winograd-2"},
    {"winograd-4-int16", Transform::f4x3, {3, 4}, false, "winograd-4"},
    {"winograd-4-staged-int16", Transform::f4x3, {3, 4}, true, "winograd-4-staged"},
    {"winograd-6-int16", Transform::f6x3, {3, 4}, false, "winograd-6"},
    {"winograd-4x5-int16", Transform::f4x5, {5, 6}, false, "winograd-4x5"}};

// The inputs of one group of channels, for each plane under the kernel.
std::vector<Index> row_parts(const Convolution& op) {
  std::vector<Index> parts;
  for (Index plane = 0; plane < op.window[kZ].kernel; ++plane) {
    for (const int channels : op.input_channels) parts.push_back(channels / op.groups);
  }
  return parts;
}

// The sizes that follow from a convolution. Each group of channels has a matrix for each point.
struct Shape {
  Shape(const Convolution& op, const Variant& variant)
      : tiling(variant.transform, op.window[kX].kernel),
        matrix(row_parts(op), op.out_channels / op.groups,
               variant.is_int16() ? gemm::Arithmetic::int16 : gemm::Arithmetic::fp32),
        groups(op.groups),
        staged(variant.staged) {
    const Index fitting = usable_l2_bytes() / 4 / tile_bytes() / tile_rows() * tile_rows();
    block_tiles = weight_bytes() > cache_sizes().l3 / 4
                      ? kLargeBlockTiles
                      : std::clamp(fitting, kFewestBlockTiles, kMostBlockTiles);
  }

  Index points() const { return tiling.plane_points(); }
  Index tile_rows() const { return matrix.cpu.tile_rows; }
  Index in_floats() const { return matrix.row_vectors() * matrix.cpu.lanes; }
  Index out_floats() const { return matrix.column_vectors() * matrix.cpu.lanes; }
  Index weight_bytes() const { return groups * points() * matrix.floats() * kFloat; }

  Index tile_bytes() const { return (points() + 1) * std::max(in_floats(), out_floats()) * kFloat; }
  Index bytes_for(Index tiles) const {
    return tiles * tile_bytes() + points() * 2 * kPointSkew * kFloat;
  }
  // A panel of narrow weights is first transformed to float32, for all points.
  Index staging_floats() const {
    return matrix.arithmetic == gemm::Arithmetic::int16
               ? points() * matrix.terms * matrix.width_of(0)
               : 0;
  }

  // Points are taken in order, so each one's products can replace the inputs of the point before,
  // which are still in the cache.
  Block block_at(std::byte* space, Index tiles) const {
    const Points products = {
        reinterpret_cast<float*>(space),
        round_up(tiles, tile_rows()) * std::max(in_floats(), out_floats()) + kPointSkew};
    return {tiling,
            {products[1], products.stride},
            products,
            matrix.row_vectors(),
            matrix.column_vectors()};
  }

  Tiling tiling;
  gemm::Shape matrix;
  Index groups;
  bool staged;
  Index block_tiles;
};

// Takes a panel's filters for one input to the points. Values go [tap or point][output].
class FilterTransform {
 public:
  FilterTransform(const Tiling& tiling, Index width)
      : tiling_(tiling),
        width_(width),
        matrix_(tiling.filter_matrix()),
        taps_(tiling.kernel * tiling.kernel * width),
        half_(tiling.points * tiling.kernel * width),
        points_(tiling.points * width) {}

  void set(Index output, const float* filter, double scale) {
    for (Index t = 0; t < tiling_.kernel * tiling_.kernel; ++t)
      taps_[t * width_ + output] = filter[t] * scale;
  }

  void write(float* to, Index count, Index point_stride) {
    const Index line = tiling_.kernel * width_;
    along_axis(taps_.data(), line, half_);
    for (Index y = 0; y < tiling_.points; ++y) {
      along_axis(&half_[y * line], width_, points_);
      for (Index x = 0; x < tiling_.points; ++x, to += point_stride)
        std::transform(&points_[x * width_], &points_[x * width_] + count, to,
                       [](double value) { return static_cast<float>(value); });
    }
  }

 private:
  void along_axis(const double* from, Index count, std::vector<double>& to) const {
    constexpr Index kRun = 8;  // Divides every panel, and stays in registers.
    for (Index p = 0; p < tiling_.points; ++p) {
      for (Index first = 0; first < count; first += kRun) {
        std::array<double, kRun> sums{};
        for (Index t = 0; t < tiling_.kernel; ++t) {
          const double factor = matrix_[p * tiling_.kernel + t];
          if (factor == 0) continue;
#pragma GCC unroll kRun
          for (Index i = 0; i < kRun; ++i) sums[i] += factor * from[t * count + first + i];
        }
        std::ranges::copy(sums, &to[p * count + first]);
      }
    }
  }

  const Tiling& tiling_;
  Index width_;
  std::vector<double> matrix_;
  std::vector<double> taps_;
  std::vector<double> half_;
  std::vector<double> points_;
};

class WinogradKernel final : public Kernel {
 public:
  WinogradKernel(Job& job, const Convolution& op, const Variant& variant)
      : job_(job),
        op_(op),
        shape_(op, variant),
        tile_{1, shape_.tiling.tile, shape_.tiling.tile},
        limit_(RangeLimit::of(variant.transform, op.bias, variant.is_int16())),
        weights_(prepared_weights(job, op, variant.name, shape_.weight_bytes(),
                                  std::bind_front(&WinogradKernel::prepare, this))) {}

  void run(const KernelCall& call) const override {
    const Grid grid(call.output.box, tile_, call.output.box.origin());
    const Index count = call.output.batch * grid.size();
    const Index rows = shape_.tile_rows();
    const Index blocks = shape_.staged ? 1 : ceil_div(count, shape_.block_tiles);
    // The parts of a call divide the groups, or else the panels of the only one.
    const bool is_grouped = op_.groups > 1;
    const Interval groups = is_grouped ? call.own_part(op_.groups) : Interval{0, 1};
    const Index all_panels = shape_.matrix.panels();
    const Interval panels = is_grouped ? Interval{0, all_panels} : call.own_part(all_panels);
    std::vector<Tile> tiles;
    for (Index block = 0; block < blocks; ++block) {
      const auto [first, end] = part_of(ceil_div(count, rows), block, blocks);
      tiles.clear();
      for (Index i = first * rows; i < std::min(end * rows, count); ++i) {
        tiles.push_back({std::ssize(tiles), static_cast<int>(i / grid.size()),
                         grid.cell(grid.row_major(i % grid.size())).origin()});
      }
      for (Index group = groups.begin; group < groups.end; ++group)
        run_block(call, tiles, group, panels);
    }
  }

 private:
  Index plane_taps() const { return shape_.tiling.kernel * shape_.tiling.kernel; }
  // Matrices are numbered through the points of each group.
  gemm::Matrix matrix_in(const Buffer& weights, Index number) const {
    return {shape_.matrix, weights.as<float>() + number * shape_.matrix.floats()};
  }
  Interval channels_of(Index group, Interval panels) const {
    const auto [begin, end] = shape_.matrix.columns_of(panels);
    return {group * shape_.matrix.columns + begin, group * shape_.matrix.columns + end};
  }

  void prepare(const Buffer& weights) const {
    const Index panels = shape_.matrix.panels();
    for (Index group = 0; group < op_.groups && shape_.staging_floats() > 0; ++group) {
      const std::vector<float> by_channel = weight_sizes(op_, group);
      std::vector<float> sizes;
      while (std::ssize(sizes) < shape_.matrix.terms)
        sizes.insert(sizes.end(), by_channel.begin(), by_channel.end());
      for (Index point = 0; point < shape_.points(); ++point)
        matrix_in(weights, group * shape_.points() + point).set_term_sizes(sizes);
    }
    job_.parallel_for(op_.groups * panels,
                      [&](Index i, int) { prepare_panel(i / panels, i % panels, weights); });
    job_.parallel_for(op_.groups * shape_.points(),
                      [&](Index i, int) { matrix_in(weights, i).finish(); });
  }

  void prepare_panel(Index group, Index panel, const Buffer& weights) const {
    const Index width = shape_.matrix.width_of(panel);
    const Interval outs = channels_of(group, {panel, panel + 1});
    const Index first = group * shape_.points();
    std::vector<float> staging(shape_.staging_floats());
    float* to = staging.empty() ? matrix_in(weights, first).panel(panel) : staging.data();
    const Index stride = staging.empty() ? shape_.matrix.floats() : shape_.matrix.terms * width;
    FilterTransform filters(shape_.tiling, shape_.matrix.cpu.panel_columns());
    for (Index plane = 0; plane < op_.window[kZ].kernel; ++plane) {
      for (Index in = 0, ins = op_.in_channels() / op_.groups; in < ins; ++in, to += width) {
        for (Index out = outs.begin; out < outs.end; ++out)
          filters.set(out - outs.begin, op_.filter(out, in) + plane * plane_taps(), op_.scale[out]);
        filters.write(to, width, stride);
      }
    }
    for (Index point = 0; point < shape_.points() && !staging.empty(); ++point)
      matrix_in(weights, first + point).set_panel(panel, &staging[point * stride]);
  }

  void run_block(const KernelCall& call, std::span<const Tile> tiles, Index group,
                 Interval panels) const {
    const Block block = shape_.block_at(call.workspace, std::ssize(tiles));
    const int ins = call.inputs.front().channels / op_.groups;
    const View own = call.inputs.front().channel_range(static_cast<int>(group) * ins, ins);
    Operands operands = {
        op_,
        op_.groups > 1 ? std::span(&own, 1) : call.inputs.first(op_.input_channels.size()),
        op_.residual ? &call.inputs.back() : nullptr,
        call.output,
        channels_of(group, panels),
        group * shape_.matrix.columns};
    transform_inputs(op_, operands.inputs, tiles, block);
    multiply(block, std::ssize(tiles), matrix_in(weights_, group * shape_.points()), panels);
    for (const Tile& tile : tiles) {
      operands.sample = tile.sample;
      write_tile(operands, block, tile);
    }
  }

  void write_tile(const Operands& call, const Block& block, const Tile& tile) const {
    const Box box = intersect(Box::at(tile.origin, tile_), call.output.box);
    const float peak = transform_output(call, block, tile);
    const float least = std::isfinite(peak) ? peak * limit_.share : peak;
    if (least > limit_.floor) convolve_below(least, call, box);
    if (!has_unfused_activation(op_)) return;
    for_each_row(box, [&](Index z, Index y) {
      Row row = Row::of(call.output.sample(tile.sample), z, y, box[kX]);
      row.data += call.outs.begin;
      row.channels = call.outs.size();
      apply(*op_.activation, row, row);
    });
  }

  Job& job_;
  const Convolution& op_;
  Shape shape_;
  Extent tile_;
  RangeLimit limit_;
  Buffer weights_;
};

bool is_allowed(const Convolution& op, const Variant& variant, Precision precision) {
  if (!variant.is_int16()) return true;
  const Index terms = op.in_channels() / op.groups * op.window[kZ].kernel;
  const bool has_eight = Tiling(variant.transform, variant.kernels.begin).points == 8;
  return precision != Precision::fp32 && gemm::supports(gemm::Arithmetic::int16) &&
         (!has_eight || terms <= kMostTermsOfEightPoints);
}

bool suits(const Convolution& op, const Variant& variant) {
  const auto plain = [&](const SlidingWindow& window) {
    return window.kernel == op.window[kX].kernel && window.stride == 1 && window.dilation == 1;
  };
  return !op.transposed && plain(op.window[kY]) && plain(op.window[kX]) &&
         variant.kernels.contains(op.window[kX].kernel) &&
         std::min(op.in_channels(), op.out_channels) / op.groups >= kFewestChannels;
}

AlgorithmInfo info_of(const Convolution& op, const Variant& variant) {
  // The transforms of one value at one point, as a number of multiplications.
  constexpr double kTransformCost = 14;

  const Shape shape(op, variant);
  const auto matrices = static_cast<double>(op.groups * shape.points());
  const double products = matrices * shape.matrix.seconds_per_row();
  const double weights = seconds_to_move(shape.weight_bytes());
  const Index block_bytes = shape.bytes_for(shape.block_tiles);
  const auto transform = [&](Index floats) {
    return seconds_to_multiply(kTransformCost * matrices * static_cast<double>(floats),
                               shape.matrix.cpu.lanes);
  };
  double tile = products + transform(shape.in_floats() + shape.out_floats());
  if (shape.staged || block_bytes > usable_l2_bytes())
    tile += seconds_to_move(op.groups * shape.tile_bytes());
  if (!shape.staged && shape.weight_bytes() > cache_sizes().l2 / 2)
    tile += weights / static_cast<double>(4 * shape.block_tiles);  // Mostly prefetched.
  return {.algorithm = variant.name,
          .tile = {1, shape.tiling.tile, shape.tiling.tile},
          .prepared_bytes = shape.weight_bytes(),
          .workspace_per_call =
              std::max(shape.staged ? shape.bytes_for(shape.tile_rows() - 1) : block_bytes,
                       shape.staging_floats() * kFloat),
          .workspace_per_tile = shape.staged ? shape.tile_bytes() : 0,
          // The last rows of a GEMM do not fill the registers.
          .seconds_per_call = kSecondsPerCall + products,
          .seconds_per_tile = tile,
          .weight_seconds = weights,
          .gemm_share = products / tile,
          .is_less_accurate = variant.transform == Transform::f6x3,
          .calibrated_as = variant.in_float32,
          .max_parts = op.groups > 1 ? op.groups : static_cast<int>(shape.matrix.panels()),
          .repeated_share = op.groups > 1 ? 0 : transform(shape.in_floats()) / tile};
}

}  // namespace

std::vector<AlgorithmInfo> winograd_algorithms(const Convolution& op, Precision precision) {
  std::vector<AlgorithmInfo> infos;
  for (const Variant& variant : kVariants) {
    if (!suits(op, variant) || !is_allowed(op, variant, precision)) continue;
    const AlgorithmInfo info = info_of(op, variant);
    // Where int16 is faster, it is smaller too.
    const auto wide = std::ranges::find(infos, variant.in_float32, &AlgorithmInfo::algorithm);
    if (wide == infos.end()) {
      infos.push_back(info);
    } else if (info.seconds_per_tile < wide->seconds_per_tile) {
      *wide = info;
    }
  }
  return infos;
}

std::unique_ptr<Kernel> prepare_winograd(Job& job, const Convolution& op, Algorithm algorithm) {
  const auto* variant = std::ranges::find(kVariants, algorithm, &Variant::name);
  return variant != std::end(kVariants) ? std::make_unique<WinogradKernel>(job, op, *variant)
                                        : nullptr;
}

}  // namespace tilewise::cpu
