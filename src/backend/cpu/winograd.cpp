#include "backend/cpu/winograd.hpp"

#include <cmath>
#include <cstring>
#include <utility>

#include "backend/cpu/resident.hpp"
#include "backend/cpu/row_kernels.hpp"
#include "backend/cpu/sharing.hpp"
#include "backend/cpu/speeds.hpp"
#include "backend/cpu/winograd_stages.hpp"
#include "core/grid.hpp"
#include "core/job.hpp"

namespace tilewise::cpu {
namespace {

using namespace winograd;

constexpr Index kFloat = sizeof(float);
constexpr Index kPlaneTaps = 9;
constexpr int kFewestChannels = 8;  // Below this the transforms cost more than they save.

// Each thread takes blocks of its own through all three stages, in its own cache, as long as the
// weights are small enough to read again for each such block. Otherwise the threads share one large
// block and divide its points, so that each weight is read by one thread, once.
constexpr Index kLargestPrivateWeights = 3 * kMiB;
constexpr Index kPrivateBlockBytes = 400 * kKiB;
// All are whole groups of tiles, on every instruction set.
constexpr Index kPrivateTilesLeast = 24;
constexpr Index kPrivateTilesMost = 48;
constexpr Index kSharedTiles = 72;
// Keeps the 36 points of a tile from falling into one set of the cache.
constexpr Index kPointSkew = 16;

// The sizes that follow from a convolution.
struct Shape {
  explicit Shape(const Convolution& op) : panels(ceil_div(op.out_channels, cpu.panel())) {
    for (const int channels : op.input_channels) in_vectors += ceil_div(channels, cpu.lanes);
    in_vectors *= op.window[kZ].kernel;
    shared = weight_bytes() > kLargestPrivateWeights;
    const Index tile_bytes = kPoints * (in_floats() + out_floats()) * kFloat;
    const Index fitting = kPrivateBlockBytes / tile_bytes / cpu.group_tiles * cpu.group_tiles;
    block_tiles =
        shared ? kSharedTiles : std::clamp(fitting, kPrivateTilesLeast, kPrivateTilesMost);
  }

  Index in_floats() const { return in_vectors * cpu.lanes; }
  Index out_floats() const { return panels * cpu.panel(); }
  Index weight_bytes() const { return kPoints * in_floats() * out_floats() * kFloat; }
  Index block_bytes() const {
    return kPoints * (block_tiles * (in_floats() + out_floats()) + 2 * kPointSkew) * kFloat;
  }

  Block block_at(std::byte* space, Index tiles) const {
    const Index slots = round_up(tiles, cpu.group_tiles);
    const Index in_stride = slots * in_floats() + kPointSkew;
    auto* transformed = reinterpret_cast<float*>(space);
    return {transformed, transformed + kPoints * in_stride,
            in_stride,   slots * out_floats() + kPointSkew,
            in_vectors,  panels,
            tiles};
  }

  Registers cpu = registers();
  Index in_vectors = 0;
  Index panels;
  bool shared;
  Index block_tiles;
};

// The three taps of a filter as a polynomial at the six points, each over its Lagrange denominator.
std::array<double, kPatchSide> filter_to_points(double g0, double g1, double g2) {
  const auto at = [&](double p, double other) {
    return (g0 + p * (g1 + p * g2)) * (1 / (2 * p * p * (p * p - other * other)));
  };
  return {g0, at(kNear, kFar), at(-kNear, kFar), at(kFar, kNear), at(-kFar, kNear), g2};
}

void transform_filter(const float* filter, double scale, float* to, Index point_stride) {
  std::array<std::array<double, kPatchSide>, 3> rows{};
  for (size_t y = 0; y < 3; ++y)
    rows[y] = filter_to_points(filter[3 * y], filter[3 * y + 1], filter[3 * y + 2]);
  for (Index x = 0; x < kPatchSide; ++x) {
    const auto column = filter_to_points(rows[0][x], rows[1][x], rows[2][x]);
    for (Index y = 0; y < kPatchSide; ++y) {
      to[(y * kPatchSide + x) * point_stride] = static_cast<float>(column[y] * scale);
    }
  }
}

class WinogradKernel final : public Kernel {
 public:
  WinogradKernel(Job& job, const Convolution& op)
      : job_(job), op_(op), shape_(op), weights_(allocate_resident(job, shape_.weight_bytes())) {
    job.parallel_for(shape_.panels, [&](Index panel, int) { prepare_panel(panel); });
  }

  void run(std::span<const View> inputs, const View& output, std::byte* workspace) override {
    const Call call = {inputs.first(op_.input_channels.size()),
                       op_.residual ? &inputs.back() : nullptr, output,
                       Grid(output.box, {1, kTileSide, kTileSide}, output.box.origin())};
    const Index tiles = output.batch * call.grid.size();
    const Index group = shape_.cpu.group_tiles;
    const Index groups = ceil_div(tiles, group);
    Index blocks = ceil_div(tiles, shape_.block_tiles);
    if (!shape_.shared) blocks = std::min(round_up(blocks, job_.threads()), groups);
    const auto tiles_of = [&](Index i) {
      return Interval{groups * i / blocks * group,
                      std::min(groups * (i + 1) / blocks * group, tiles)};
    };
    if (shape_.shared) {
      for (Index i = 0; i < blocks; ++i) run_shared(call, tiles_of(i), workspace);
    } else {
      share_out(job_, blocks, [&](Index i, int worker) {
        run_private(call, tiles_of(i), workspace + worker * shape_.block_bytes());
      });
    }
  }

 private:
  struct Call {
    std::span<const View> inputs;
    const View* residual;
    const View& output;
    Grid grid;

    std::vector<Tile> tiles(Interval numbers) const {
      std::vector<Tile> list;
      list.reserve(numbers.size());
      for (Index i = numbers.begin; i < numbers.end; ++i) {
        list.push_back({i - numbers.begin, static_cast<int>(i / grid.size()),
                        grid.cell(grid.in_rows(i % grid.size())).origin()});
      }
      return list;
    }
  };

  void prepare_panel(Index panel) {
    const Index width = shape_.cpu.panel();
    const Index outputs = std::min(width, op_.out_channels - panel * width);
    const Index point_stride = shape_.in_floats() * shape_.out_floats();
    float* to = weights_.as<float>() + panel * shape_.in_floats() * width;
    std::vector<float> points(kPoints * width);  // Gathered here, to be written in whole lines.
    const auto prepare_input = [&](Index plane, Index first, int channels) {
      for (Index c = 0; c < round_up(channels, shape_.cpu.lanes); ++c, to += width) {
        if (c == channels) std::ranges::fill(points, 0.0F);
        for (Index i = 0; i < outputs && c < channels; ++i) {
          const Index out = panel * width + i;
          transform_filter(op_.filter(out, first + c) + plane * kPlaneTaps, op_.scale[out],
                           &points[i], width);
        }
        for (Index p = 0; p < kPoints; ++p)
          std::copy_n(&points[p * width], width, to + p * point_stride);
      }
    };
    for (Index plane = 0; plane < op_.window[kZ].kernel; ++plane) {
      Index first = 0;
      for (const int channels : op_.input_channels)
        prepare_input(plane, std::exchange(first, first + channels), channels);
    }
  }

  void run_private(const Call& call, Interval numbers, std::byte* space) const {
    const Block block = shape_.block_at(space, numbers.size());
    const std::vector<Tile> tiles = call.tiles(numbers);
    transform_inputs(op_, call.inputs, tiles, block);
    for (Index point = 0; point < kPoints; ++point) {
      multiply(block, weights_.as<float>(), point, {0, block.panels});
    }
    finish(call, block, tiles);
  }

  void run_shared(const Call& call, Interval numbers, std::byte* space) const {
    const Block block = shape_.block_at(space, numbers.size());
    const std::vector<Tile> tiles = call.tiles(numbers);
    const Index shares = std::min<Index>(block.tiles, Index{2} * job_.threads());
    const auto share = [&](Index i) {
      const Index begin = block.tiles * i / shares;
      return std::span(tiles).subspan(begin, block.tiles * (i + 1) / shares - begin);
    };
    job_.parallel_for(shares,
                      [&](Index i, int) { transform_inputs(op_, call.inputs, share(i), block); });
    const Index cuts = std::min(block.panels, ceil_div(Index{4} * job_.threads(), kPoints));
    job_.parallel_for(kPoints * cuts, [&](Index i, int) {
      multiply(block, weights_.as<float>(), i / cuts,
               {block.panels * (i % cuts) / cuts, block.panels * (i % cuts + 1) / cuts});
    });
    job_.parallel_for(shares, [&](Index i, int) { finish(call, block, share(i)); });
  }

  // The transforms smear a NaN or an infinity over its whole tile. Such tiles are done again.
  void finish(const Call& call, const Block& block, std::span<const Tile> tiles) const {
    for (const Tile& tile : tiles) {
      const bool finite = transform_output(op_, block, tile, call.residual, call.output);
      if (finite && !activates_later(op_)) continue;
      const Box box = intersect(Box::at(tile.origin, {1, kTileSide, kTileSide}), call.output.box);
      for_each_row(box, [&](Index z, Index y) {
        for (Index x = box[kX].begin; x < box[kX].end && !finite; ++x)
          convolve_directly(call, tile.sample, {z, y, x});
        const Row row = Row::of(call.output.sample(tile.sample), z, y, box[kX]);
        if (op_.activation) apply(*op_.activation, row, row);
      });
    }
  }

  void convolve_directly(const Call& call, int sample, const Point& at) const {
    const Index taps = volume(op_.kernel());
    std::vector<float> window(op_.in_channels() * taps);  // [channel][tap], as a filter is.
    Index first = 0;
    for (const View& input : call.inputs) {
      for (Index tap = 0; tap < taps; ++tap) {
        const Point p = {plane_under(op_.window[kZ], at[kZ], tap / kPlaneTaps),
                         at[kY] - op_.window[kY].pad_begin + tap / 3 % 3,
                         at[kX] - op_.window[kX].pad_begin + tap % 3};
        if (!input.box.contains(Box::at(p, {1, 1, 1}))) continue;
        const float* pixel = input.sample(sample).at<float>(p[kZ], p[kY], p[kX]);
        for (int c = 0; c < input.channels; ++c) window[(first + c) * taps + tap] = pixel[c];
      }
      first += input.channels;
    }
    const auto pixel_of = [&](const View& view) {
      return view.sample(sample).at<float>(at[kZ], at[kY], at[kX]);
    };
    const bool has_nan = std::ranges::any_of(window, [](float v) { return std::isnan(v); });
    for (int out = 0; out < op_.out_channels; ++out) {
      float sum =
          has_nan ? NAN
                  : std::transform_reduce(window.begin(), window.end(), op_.filter(out, 0), 0.0F);
      sum = sum * op_.scale[out] + op_.bias[out];
      if (call.residual != nullptr) sum += pixel_of(*call.residual)[out];
      pixel_of(call.output)[out] = op_.rectifier(sum);
    }
  }

  Job& job_;
  const Convolution& op_;
  Shape shape_;
  Buffer weights_;
};

}  // namespace

bool suits_winograd(const Convolution& op) {
  const auto plain = [](const Window& window) {
    return window.kernel == 3 && window.stride == 1 && window.dilation == 1;
  };
  return !op.transposed && op.groups == 1 && plain(op.window[kY]) && plain(op.window[kX]) &&
         op.in_channels() >= kFewestChannels && op.out_channels >= kFewestChannels;
}

Method winograd_method(const Convolution& op, int threads) {
  const Shape shape(op);
  constexpr double kPointsPerPixel = static_cast<double>(kPoints) / (kTileSide * kTileSide);
  const double products =
      kPointsPerPixel * static_cast<double>(shape.in_floats() * shape.out_floats());
  const auto moved = static_cast<double>((shape.in_floats() + shape.out_floats()) * kFloat);
  return {
      Algorithm::winograd, shape.weight_bytes(), shape.block_bytes() * (shape.shared ? 1 : threads),
      (products / multiply_adds_per_second(shape.cpu.lanes) + moved / kBytesPerSecond) / threads,
      kSecondsPerCall + static_cast<double>(shape.weight_bytes()) / kBytesPerSecond / threads};
}

std::unique_ptr<Kernel> prepare_winograd(Job& job, const Convolution& op) {
  return std::make_unique<WinogradKernel>(job, op);
}

}  // namespace tilewise::cpu
