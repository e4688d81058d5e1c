#include "backend/cpu/conv/wgrad/packing.hpp"

#include "backend/cpu/row_iteration.hpp"
#include "base/grid.hpp"

namespace tilewise::cpu::filters {
namespace {

constexpr Index kFloat = sizeof(float);
constexpr Index kMostLanes = 16;

// For `pieces` runs of `values` floats, each padded to whole vectors.
std::vector<Index> lanes_of(Index pieces, Index values) {
  std::vector<Index> used;
  for (Index piece = 0; piece < pieces; ++piece) {
    for (Index c = 0; c < values; c += lanes()) used.push_back(std::min(lanes(), values - c));
  }
  return used;
}

// The second operand is a window's pieces: its rows where their taps adjoin, and else its taps.
class WindowPacking final : public Packing {
 public:
  explicit WindowPacking(const ConvBackwardWeights& op)
      : op_(op),
        firsts_(op.first_channels / op.groups),
        seconds_(op.second_channels / op.groups),
        together_(op.groups == 1 && op.window[kX].dilation == 1 ? op.window[kX].kernel : 1),
        piece_vectors_(ceil_div(together_ * seconds_, lanes_)) {
    points = op.groups;
    first_vectors = ceil_div(firsts_, lanes_);
    used_lanes = lanes_of(volume(op.kernel()) / together_, together_ * seconds_);
    parts = points * first_vectors;
  }

  void pack(std::span<const View> inputs, Interval tiles, const Product& block) const override {
    for_each_row_span(inputs[0].box, tiles, [&](Index number, int sample, Point at, Index count) {
      const Index offset = (number - tiles.begin) * lanes_;
      const View first = inputs[0].sample(sample);
      const View second = inputs[1].sample(sample);
      for (int group = 0; group < op_.groups; ++group) {
        filters::pack(first.at<float>(at[kZ], at[kY], at[kX]) + group * firsts_,
                      first.stride[kX] / kFloat, count, firsts_, block.first.at(group, 0) + offset,
                      block.first.vector_stride);
        const View channels = second.channel_range(group * seconds_, seconds_);
        float* to = block.second.at(group, 0) + offset;
        for_each_row(Box::of(op_.kernel()), [&](Index z, Index y) {
          for (Index x = 0; x < op_.window[kX].kernel; x += together_) {
            const Point corner = {op_.window[kZ].input_index(at[kZ], z),
                                  op_.window[kY].input_index(at[kY], y),
                                  op_.window[kX].input_index(at[kX], x)};
            pack_piece(channels, corner, count, to, block.second.vector_stride);
            to += piece_vectors_ * block.second.vector_stride;
          }
        });
      }
    });
  }

  void add_to(const float* sums, Index part, float* gradient) const override {
    const Index taps = volume(op_.kernel());
    const Index first = part % first_vectors * lanes_;
    const Index count = std::min(lanes_, firsts_ - first);
    sums += part * std::ssize(used_lanes) * lanes_ * lanes_;
    gradient += (part / first_vectors * firsts_ + first) * seconds_ * taps;
    constexpr Index kBlock = 16;  // Channels, whose filters stay in the first-level cache.
    for (Index block = 0; block < seconds_; block += kBlock) {
      const Index end = std::min<Index>(block + kBlock, seconds_);
      for (Index tap = 0; tap < taps; ++tap) {
        const Index row = tap / together_ * piece_vectors_ * lanes_ + tap % together_ * seconds_;
        for (Index i = 0; i < count; ++i) {
          for (Index c = block; c < end; ++c)
            gradient[(i * seconds_ + c) * taps + tap] += sums[(row + c) * lanes_ + i];
        }
      }
    }
  }

 private:
  // The piece that begins at `corner`, for each of `count` pixels.
  void pack_piece(const View& from, const Point& corner, Index count, float* to,
                  Index vector_stride) const {
    const auto [z, y, x] = corner;
    const Index stride = op_.window[kX].stride;
    const Interval columns =
        from.box[kZ].contains(z) && from.box[kY].contains(y) ? from.box[kX] : Interval{};
    const Interval whole = intersect(Interval{ceil_div(columns.begin - x, stride),
                                              floor_div(columns.end - together_ - x, stride) + 1},
                                     {0, count});
    if (!whole.empty()) {
      filters::pack(from.at<float>(z, y, x + whole.begin * stride),
                    stride * from.stride[kX] / kFloat, whole.size(), together_ * seconds_,
                    to + whole.begin * lanes_, vector_stride);
    }
    for (Index i = 0; i < count; ++i) {
      if (whole.contains(i)) i = whole.end;
      if (i == count) break;
      float* slot = to + i * lanes_;
      for (Index v = 0; v < piece_vectors_; ++v)
        std::fill_n(slot + v * vector_stride, lanes_, 0.0F);
      const Index begin = x + i * stride;
      const Interval inside = intersect({begin, begin + together_}, columns);
      if (inside.empty()) continue;
      const float* value = from.at<float>(z, y, inside.begin);
      const Index end = (inside.end - begin) * seconds_;
      for (Index k = (inside.begin - begin) * seconds_, run = 0; k < end; k += run, value += run) {
        run = std::min(lanes_ - k % lanes_, end - k);
        std::copy_n(value, run, slot + k / lanes_ * vector_stride + k % lanes_);
      }
    }
  }

  const ConvBackwardWeights& op_;
  Index lanes_ = lanes();
  int firsts_;  // The channels of one group.
  int seconds_;
  Index together_;  // The taps of a piece.
  Index piece_vectors_;
};

// With y = A'[(G w)(B' x)], the gradient by w is G'[(A dy)(B' x)], and only G' follows the sum. In
// a volume, the planes under the kernel count as further channels of the second input.
class WinogradPacking final : public Packing {
 public:
  static constexpr Index kSide = 3;

  WinogradPacking(const ConvBackwardWeights& op, fast_conv::Transform transform)
      : op_(op),
        tiling_(transform, kSide),
        matrix_(tiling_.filter_matrix()),
        plane_vectors_(ceil_div(op.second_channels, lanes_)) {
    tile = {1, tiling_.tile, tiling_.tile};
    points = tiling_.plane_points();
    parts = first_vectors = ceil_div(op.first_channels, lanes_);
    used_lanes = lanes_of(op.window[kZ].kernel, op.second_channels);
  }

  void pack(std::span<const View> inputs, Interval tiles, const Product& block) const override {
    const Grid grid(inputs[0].box, tile, inputs[0].box.origin());
    for (Index i = tiles.begin, slot = 0; i < tiles.end; ++i, ++slot) {
      const auto sample = static_cast<int>(i / grid.size());
      const Point at = grid.cell(grid.row_major(i % grid.size())).origin();
      tile_to_points(tiling_.transform, inputs[0].sample(sample), at,
                     block.first.data + slot * lanes_, block.first);
      for (Index plane = 0; plane < op_.window[kZ].kernel; ++plane) {
        const Point corner = {op_.window[kZ].input_index(at[kZ], plane),
                              op_.window[kY].input_index(at[kY], 0),
                              op_.window[kX].input_index(at[kX], 0)};
        patch_to_points(tiling_.transform, inputs[1].sample(sample), corner,
                        block.second.at(0, plane * plane_vectors_) + slot * lanes_, block.second);
      }
    }
  }

  void add_to(const float* sums, Index part, float* gradient) const override {
    const Index rows = std::ssize(used_lanes) * lanes_;
    const Index taps = volume(op_.kernel());
    const Index count = std::min(lanes_, op_.first_channels - part * lanes_);
    for (Index c = 0; c < op_.second_channels; ++c) {
      for (Index plane = 0; plane < op_.window[kZ].kernel; ++plane) {
        const Index row = part * rows + plane * plane_vectors_ * lanes_ + c;
        const Filters filters = from_points(sums + row * lanes_, first_vectors * rows * lanes_);
        for (Index i = 0; i < count; ++i) {
          float* to = gradient + ((part * lanes_ + i) * op_.second_channels + c) * taps +
                      plane * kSide * kSide;
          for (const auto& tap : filters) *to++ += tap[i];
        }
      }
    }
  }

 private:
  using Lanes = std::array<float, kMostLanes>;
  using Filters = std::array<Lanes, kSide * kSide>;

  Filters from_points(const float* sums, Index point_stride) const {
    const auto add = [&](const Lanes& values, Index point, Index tap, Lanes& to) {
      const auto factor = static_cast<float>(matrix_[point * kSide + tap]);
      for (Index i = 0; i < kMostLanes; ++i) to[i] += factor * values[i];
    };
    Filters filters{};
    for (Index y = 0; y < tiling_.points; ++y) {
      std::array<Lanes, kSide> row{};
      for (Index x = 0; x < tiling_.points; ++x, sums += point_stride) {
        Lanes values{};
        std::copy_n(sums, lanes_, values.begin());
        for (Index tap = 0; tap < kSide; ++tap) add(values, x, tap, row[tap]);
      }
      for (Index tap = 0; tap < kSide * kSide; ++tap)
        add(row[tap % kSide], y, tap / kSide, filters[tap]);
    }
    return filters;
  }

  const ConvBackwardWeights& op_;
  Index lanes_ = lanes();
  fast_conv::Tiling tiling_;
  std::vector<double> matrix_;
  Index plane_vectors_;
};

}  // namespace

std::unique_ptr<Packing> im2col_packing(const ConvBackwardWeights& op) {
  return std::make_unique<WindowPacking>(op);
}

std::unique_ptr<Packing> winograd_packing(const ConvBackwardWeights& op,
                                          fast_conv::Transform transform) {
  const auto suits = [](const SlidingWindow& window) {
    return window.kernel == WinogradPacking::kSide && window.stride == 1 && window.dilation == 1;
  };
  if (op.groups > 1 || !suits(op.window[kY]) || !suits(op.window[kX])) return nullptr;
  return std::make_unique<WinogradPacking>(op, transform);
}

}  // namespace tilewise::cpu::filters
