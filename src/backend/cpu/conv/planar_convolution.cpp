// A block goes down the rows that a dilated kernel links, so each row of the input is split into
// its channels once for each plane that reads it. Winograd's scheme makes four of those rows at a
// time.

#include <bit>

#include "backend/common/fast_conv.hpp"
#include "backend/cpu/conv/algorithms.hpp"
#include "backend/cpu/conv/planar_microkernels.hpp"
#include "backend/cpu/cost_model.hpp"
#include "backend/cpu/layers/row_kernels.hpp"
#include "base/error.hpp"
#include "base/grid.hpp"
#include "pipeline/job.hpp"

namespace tilewise::cpu {
namespace {

using namespace planar;

constexpr Algorithm kPlanar = "planar";
constexpr Algorithm kPlanarWinograd = "planar-winograd";
constexpr Index kFloat = sizeof(float);
constexpr Index kBlockColumns = 256;
constexpr Index kBlockRows = 32;
constexpr Index kWinogradTaps = kPatchRows - kTileRows + 1;
// Beyond it, a tile spans more rows than a step has.
constexpr Index kMostWinogradDilation = 16;

// Sizes are in floats.
struct Shape {
  Shape(const Convolution& op, Algorithm algorithm)
      // An odd number of cache lines spreads the channels over the cache's sets.
      : stride((ceil_div(kBlockColumns + op.window[kX].span(), kCacheLineFloats) | 1) *
               kCacheLineFloats),
        in_row(op.in_channels() * stride),
        out_row(op.out_channels * stride),
        term(op.window[kX].kernel * op.in_channels() * op.out_channels),
        planes(op.window[kZ].kernel),
        taps(op.window[kY].kernel),
        points(algorithm == kPlanarWinograd ? kPatchRows : 0) {}

  // For each plane, these have a row for each tap, and then one for each point.
  Index weights() const { return planes * (taps + points) * term; }
  // For each plane, a ring of split rows and then the points. After all planes come the sums.
  Index ring() const { return std::max(taps, points); }
  Index inputs() const { return planes * (ring() + points) * in_row; }
  Index block() const { return inputs() + std::max<Index>(points, 1) * out_row; }

  Index stride;
  Index in_row;
  Index out_row;
  Index term;
  Index planes;
  Index taps;
  Index points;
};

// Some columns of one plane of one sample. Its rows, and those of the input under them, are
// numbered from 0 in multiples of the dilation.
class Block {
 public:
  Block(const Convolution& op, const Shape& shape, const float* weights,
        const fast_conv::RangeLimit& limit, std::span<const View> inputs, const View& output,
        int sample, const Box& box, float* space)
      : op_(op),
        shape_(shape),
        weights_(weights),
        limit_(limit),
        inputs_(inputs),
        output_(output),
        sample_(sample),
        box_(box),
        space_(space) {
    for (Index plane = 0; plane < shape.planes; ++plane) {
      if (inputs[0].box[kZ].contains(input_z(plane))) planes_.push_back(plane);
    }
  }

  void run() {
    const Index rows = ceil_div(box_[kY].size(), op_.window[kY].dilation);
    for (Index row = 0; row < rows;) {
      const bool is_tile = shape_.points > 0 && row + kTileRows <= rows;
      const Index end = row + (is_tile ? kTileRows : 1);
      for (; split_ < end + shape_.taps - 1; ++split_) {
        for (const Index plane : planes_) split_row(plane, split_);
      }
      is_tile ? make_tile(row) : make_row(row);
      row = end;
    }
  }

 private:
  Index input_z(Index plane) const { return op_.window[kZ].input_index(box_[kZ].begin, plane); }
  Index input_y(Index row) const { return op_.window[kY].input_index(box_[kY].begin, row); }

  float* held(Index plane, Index place) const {
    return space_ + (plane * (shape_.ring() + shape_.points) + place) * shape_.in_row;
  }
  float* split(Index plane, Index row) const { return held(plane, row % shape_.ring()); }
  float* at_point(Index plane, Index point) const { return held(plane, shape_.ring() + point); }
  float* sums(Index place) const { return space_ + shape_.inputs() + place * shape_.out_row; }
  const float* weights(Index plane, Index place) const {
    return weights_ + (plane * (shape_.taps + shape_.points) + place) * shape_.term;
  }

  template <class Place>
  Patch patch(Index channels, Index pixels, Place place) const {
    Patch made = {{}, channels, shape_.stride, pixels};
    for (Index i = 0; i < kPatchRows; ++i) made.rows[i] = place(i);
    return made;
  }

  // With its padding.
  void split_row(Index plane, Index row) const {
    const Index y = input_y(row);
    const Interval all = op_.window[kX].covered_by(box_[kX]);
    const Box& given = inputs_[0].box;
    const Interval inside = given[kY].contains(y) ? intersect(all, given[kX]) : Interval{};
    const Index before = inside.empty() ? 0 : inside.begin - all.begin;
    float* to = split(plane, row);
    for (const View& input : inputs_.first(op_.input_channels.size())) {
      if (!inside.empty()) {
        deinterleave(input.sample(sample_).at<float>(input_z(plane), y, inside.begin),
                     input.channels, inside.size(), to + before, shape_.stride);
      }
      for (int c = 0; c < input.channels; ++c, to += shape_.stride) {
        std::fill_n(to, before, 0.0F);
        std::fill(to + before + inside.size(), to + shape_.stride, 0.0F);
      }
    }
  }

  // The terms of a row's direct convolution, from a column of the task on.
  void list_taps(Index row, Index column) {
    terms_.clear();
    for (const Index plane : planes_) {
      for (Index tap = 0; tap < shape_.taps; ++tap) {
        if (inputs_[0].box[kY].contains(input_y(row + tap)))
          terms_.push_back({split(plane, row + tap) + column, weights(plane, tap)});
      }
    }
  }

  void make_row(Index row) {
    list_taps(row, 0);
    add_terms(op_.bias.data(), sums(0), split_);
    write_row(row, sums(0));
  }

  void make_tile(Index row) {
    static constexpr std::array<float, kMaxChannels> kNoBias{};
    const Index ins = op_.in_channels();
    // All that whole blocks read, so that what the workspace held cannot pass for a NaN.
    const Index columns =
        round_up(box_[kX].size(), register_blocking().block_pixels) + op_.window[kX].span() - 1;
    for (const Index plane : planes_) {
      to_points(patch(ins, columns, [&](Index i) { return split(plane, row + i); }),
                patch(ins, columns, [&](Index i) { return at_point(plane, i); }));
    }
    for (Index point = 0; point < kPatchRows; ++point) {
      terms_.clear();
      for (const Index plane : planes_)
        terms_.push_back({at_point(plane, point), weights(plane, shape_.taps + point)});
      add_terms(kNoBias.data(), sums(point), split_ + point * kTileRows / kPatchRows);
    }
    const Patch tile = patch(op_.out_channels, box_[kX].size(), [&](Index i) { return sums(i); });
    const TileBlocks failed = from_points(tile, op_.bias.data(), limit_);
    for (Index i = 0; i < kTileRows; ++i) {
      convolve_blocks(row + i, failed[i], sums(i));
      write_row(row + i, sums(i));
    }
  }

  // Directly, for each bit that is set.
  void convolve_blocks(Index row, uint64_t blocks, float* to) {
    for (; blocks != 0; blocks &= blocks - 1) {
      const Index pixels = register_blocking().block_pixels;
      const Index column = std::countr_zero(blocks) * pixels;
      list_taps(row, column);
      multiply(line_of(pixels, op_.bias.data(), to + column, {}));
    }
  }

  Line line_of(Index pixels, const float* bias, float* to,
               std::span<const std::span<const float>> ahead) const {
    const SlidingWindow& across = op_.window[kX];
    return {terms_,
            op_.in_channels(),
            op_.out_channels,
            across.kernel,
            across.dilation,
            shape_.stride,
            pixels,
            bias,
            to,
            ahead};
  }

  // Meanwhile, it fetches a row of the input.
  void add_terms(const float* bias, float* to, Index row_ahead) {
    const View first = inputs_[0].sample(sample_);
    const Index y = input_y(row_ahead);
    const Interval columns = intersect(box_[kX], first.box[kX]);
    ahead_.clear();
    for (const Index plane : planes_) {
      if (columns.empty() || !first.box[kY].contains(y)) break;
      ahead_.emplace_back(first.at<float>(input_z(plane), y, columns.begin),
                          columns.size() * first.channels);
    }
    multiply(line_of(box_[kX].size(), bias, to, ahead_));
  }

  void write_row(Index row, const float* from) const {
    const auto row_of = [&](const View& view) {
      return Row::of(view.sample(sample_), box_[kZ].begin,
                     box_[kY].begin + row * op_.window[kY].dilation, box_[kX]);
    };
    const Row out = row_of(output_);
    interleave(from, shape_.stride, op_.out_channels, box_[kX].size(), out.data);
    if (op_.residual) apply(Binary{}, out, row_of(inputs_.back()), out);
    if (op_.relu_clip != ReluClip{}) apply(op_.relu_clip, out, out);
    if (op_.activation) apply(*op_.activation, out, out);
  }

  const Convolution& op_;
  const Shape& shape_;
  const float* weights_;
  const fast_conv::RangeLimit& limit_;
  std::span<const View> inputs_;
  const View& output_;
  int sample_;
  Box box_;
  float* space_;
  std::vector<Index> planes_;  // Those of the kernel that meet the input.
  Index split_ = 0;            // The rows before this one have been.
  std::vector<Term> terms_;
  std::vector<std::span<const float>> ahead_;
};

class PlanarKernel final : public Kernel {
 public:
  PlanarKernel(Job& job, const Convolution& op, Algorithm algorithm)
      : op_(op),
        shape_(op, algorithm),
        limit_(fast_conv::RangeLimit::of(fast_conv::Transform::f4x3, op.bias)),
        weights_(job.budget().allocate(shape_.weights() * kFloat)) {
    const std::vector<double> to_points =
        fast_conv::Tiling(fast_conv::Transform::f4x3, kWinogradTaps).filter_matrix();
    const Index across = op.window[kX].kernel;
    const Index places = shape_.taps + shape_.points;
    const auto weight = [&](const float* column, Index place) {
      if (place < shape_.taps) return static_cast<double>(column[place * across]);
      double sum = 0;
      for (Index tap = 0; tap < kWinogradTaps; ++tap)
        sum += to_points[(place - shape_.taps) * kWinogradTaps + tap] * column[tap * across];
      return sum;
    };
    auto* to = weights_.as<float>();
    for_each_row(Box::of({shape_.planes * places, op.in_channels(), 1}), [&](Index row, Index in) {
      const Index first = row / places * shape_.taps * across;
      for (Index tap = first; tap < first + across; ++tap) {
        for (int out = 0; out < op.out_channels; ++out)
          *to++ =
              static_cast<float>(weight(op.filter(out, in) + tap, row % places) * op.scale[out]);
      }
    });
  }

  void run(const KernelCall& call) const override {
    const std::span<const View> inputs = call.inputs;
    const View& output = call.output;
    ensure(output.has_dense_rows() && inputs.front().has_dense_rows(), "a ring's rows are dense");
    const Index dilation = op_.window[kY].dilation;
    const Index classes = std::min(dilation, output.box[kY].size());
    const Grid blocks(output.box, {1, kBlockRows * dilation, kBlockColumns}, output.box.origin());
    for (Index i = 0; i < output.batch * blocks.size() * classes; ++i) {
      Box box = blocks[i / classes % blocks.size()];
      box[kY].begin += i % classes;
      Block(op_, shape_, weights_.as<float>(), limit_, inputs, output,
            static_cast<int>(i / classes / blocks.size()), box,
            reinterpret_cast<float*>(call.workspace))
          .run();
    }
  }

 private:
  const Convolution& op_;
  Shape shape_;
  fast_conv::RangeLimit limit_;
  Buffer weights_;
};

// To split or join one pixel, as products.
double shuffles_for(Index channels) {
  constexpr double kProductsPerPermutation = 2;
  const auto count = static_cast<double>(channels);
  return count * (has_fast_deinterleave(channels) ? count / 2 + kProductsPerPermutation
                                                  : count * kProductsPerPermutation);
}

AlgorithmInfo info_of(const Convolution& op, Algorithm algorithm) {
  constexpr double kUnalignedSlowdown = 1.2;
  constexpr double kSecondsPerRow = 5e-8;
  constexpr double kProductsPerTransformed = 8;

  const RegisterBlocking cpu = register_blocking();
  const Shape shape(op, algorithm);
  const bool has_points = shape.points > 0;
  const auto planes = static_cast<double>(shape.planes);
  const double values = planes * op.in_channels() + op.out_channels;
  const double terms =
      planes * (has_points ? double{kPatchRows} / kTileRows : static_cast<double>(shape.taps));
  double shuffles =
      shuffles_for(op.out_channels) + (has_points ? kProductsPerTransformed * values : 0);
  for (const int channels : op.input_channels) shuffles += planes * shuffles_for(channels);
  const double products =
      kUnalignedSlowdown * seconds_to_multiply(terms * static_cast<double>(shape.term), cpu.lanes);
  const double pixel =
      products + seconds_to_touch(2 * values) + seconds_to_multiply(shuffles, cpu.lanes);
  const Extent tile = {1, has_points ? kTileRows * op.window[kY].dilation : 1, cpu.block_pixels};
  return {.algorithm = algorithm,
          .tile = tile,
          .prepared_bytes = shape.weights() * kFloat,
          .workspace_per_call = shape.block() * kFloat,
          .seconds_per_call = kSecondsPerCall,
          .seconds_per_line = kSecondsPerRow * (planes + 1) * static_cast<double>(tile[kY]),
          .seconds_per_tile = pixel * static_cast<double>(volume(tile)),
          .gemm_share = products / pixel};
}

}  // namespace

std::vector<AlgorithmInfo> planar_algorithms(const Convolution& op) {
  const auto is_plain = [](const SlidingWindow& window) {
    return window.stride == 1 && window.span() <= kBlockColumns;
  };
  if (op.transposed || op.groups > 1 || !std::ranges::all_of(op.window, is_plain) ||
      std::max(op.in_channels(), op.out_channels) > kMaxChannels ||
      op.out_channels % register_blocking().lanes == 0)
    return {};
  std::vector<AlgorithmInfo> infos = {info_of(op, kPlanar)};
  if (op.window[kY].kernel == kWinogradTaps && op.window[kY].dilation <= kMostWinogradDilation)
    infos.push_back(info_of(op, kPlanarWinograd));
  return infos;
}

std::unique_ptr<Kernel> prepare_planar(Job& job, const Convolution& op, Algorithm algorithm) {
  if (algorithm != kPlanar && algorithm != kPlanarWinograd) return nullptr;
  return std::make_unique<PlanarKernel>(job, op, algorithm);
}

}  // namespace tilewise::cpu
