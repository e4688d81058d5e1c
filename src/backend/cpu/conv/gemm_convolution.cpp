// Convolution as a GEMM on a packed copy of each output's window (im2col). The copy puts the pixels
// of all rows, planes and samples in one line, with their padding written out. That fills the
// registers where direct convolution has only short runs, and lets the GEMM convert its rows.

#include "backend/cpu/conv/algorithms.hpp"
#include "backend/cpu/conv/gemm_microkernels.hpp"
#include "backend/cpu/conv/prepared_weights.hpp"
#include "backend/cpu/cost_model.hpp"
#include "backend/cpu/row_iteration.hpp"
#include "base/error.hpp"

namespace tilewise::cpu {
namespace {

using namespace im2col;

using gemm::Arithmetic;

struct Variant {
  Algorithm name;
  Arithmetic arithmetic;
};
constexpr Variant kVariants[] = {{"gemm", Arithmetic::fp32},
                                 {"gemm-bf16", Arithmetic::bf16},
                                 {"gemm-int16", Arithmetic::int16},
                                 {"gemm-int8", Arithmetic::int8}};
constexpr Index kFloat = sizeof(float);

// The block sizes are whole tiles of rows, on every instruction set. Each block reads all weights,
// so it is larger where those do not stay in the L2 cache.
constexpr Index kSmallBlockPixels = 24;
constexpr Index kLargeBlockPixels = 144;
constexpr Index kMaxSliceFloats = 512;
constexpr Index kFewestTileRows = 6;

// Values of a window that are consecutive in one input's memory.
struct Segment {
  Point tap;
  size_t input;
  Index first_channel;  // The input's first, within the concatenation.
  Interval floats;  // Counted from the pixel under the tap. They may go on into the next pixels.
};

std::vector<Segment> segments_of(const Convolution& op) {
  const bool taps_adjoin = op.input_channels.size() == 1 && op.window[kX].dilation == 1;
  const Index together = taps_adjoin ? op.window[kX].kernel : 1;
  std::vector<Segment> segments;
  for_each_row(Box::of(op.kernel()), [&](Index z, Index y) {
    for (Index x = 0; x < op.window[kX].kernel; x += together) {
      Index first = 0;
      for (size_t i = 0; i < op.input_channels.size(); first += op.input_channels[i++])
        segments.push_back({{z, y, x}, i, first, {0, together * op.input_channels[i]}});
    }
  });
  return segments;
}

// Long windows are cut into slices, whose packed rows stay in the cache. Each is a GEMM of its own,
// and adds to the output.
struct Slice {
  gemm::Matrix matrix_in(const Buffer& weights) const {
    return {shape, weights.as<float>() + offset};
  }

  std::vector<Segment> segments;
  gemm::Shape shape;
  Index offset;  // That of its matrix within the weights, in floats.
};

struct Layout {
  Layout(const Convolution& op, Arithmetic arithmetic) {
    const std::vector<Segment> all = segments_of(op);
    Index vectors = 0;
    for (const Segment& segment : all) vectors += ceil_div(segment.floats.size(), cpu.lanes);
    row_vectors = ceil_div(vectors, ceil_div(vectors * cpu.lanes, kMaxSliceFloats));
    std::vector<Segment> segments;
    std::vector<Index> sizes;
    Index room = row_vectors;
    for (const Segment& whole : all) {
      for (Interval left = whole.floats; !left.empty();) {
        const Index size = sizes.emplace_back(std::min(left.size(), room * cpu.lanes));
        segments.emplace_back(whole).floats = {left.begin, left.begin + size};
        left.begin += size;
        room -= ceil_div(size, cpu.lanes);
        if (room > 0 && (!left.empty() || &whole != &all.back())) continue;
        slices.push_back({std::exchange(segments, {}),
                          {std::exchange(sizes, {}), op.out_channels, arithmetic},
                          weight_floats});
        weight_floats += slices.back().shape.floats();
        room = row_vectors;
      }
    }
    block_pixels = weight_bytes() > cache_sizes().l2 / 4 ? kLargeBlockPixels : kSmallBlockPixels;
  }

  Index weight_bytes() const { return weight_floats * kFloat; }

  gemm::RegisterBlocking cpu = gemm::register_blocking();
  std::vector<Slice> slices;
  Index row_vectors;  // The most of any slice.
  Index weight_floats = 0;
  Index block_pixels;
};

class GemmKernel final : public Kernel {
 public:
  GemmKernel(Job& job, const Convolution& op, const Variant& variant)
      : op_(op),
        layout_(op, variant.arithmetic),
        weights_(prepared_weights(job, op, variant.name, layout_.weight_bytes(),
                                  [&](const Buffer& weights) { prepare(job, weights); })) {}

  void run(const KernelCall& call) const override {
    ensure(call.inputs.front().has_dense_rows(), "a ring's rows are dense");
    const Index pixels = call.output.batch * call.output.box.volume();
    const Index tile_rows = layout_.cpu.tile_rows;
    const Index blocks = ceil_div(pixels, layout_.block_pixels);
    for (Index i = 0; i < blocks; ++i) {
      const Interval tiles = part_of(ceil_div(pixels, tile_rows), i, blocks);
      run_block(call, {tiles.begin * tile_rows, std::min(tiles.end * tile_rows, pixels)});
    }
  }

 private:
  gemm::Matrix matrix_of(const Slice& slice) const { return slice.matrix_in(weights_); }

  void prepare(const Job& job, const Buffer& weights) const {
    const std::vector<Slice>& slices = layout_.slices;
    const Index panels = slices.front().shape.panels();
    std::vector<std::vector<Index>> offsets;
    std::ranges::transform(slices, std::back_inserter(offsets),
                           std::bind_front(&GemmKernel::filter_offsets, this));
    for (const Slice& slice : slices) {
      if (slice.shape.arithmetic == Arithmetic::int8)
        slice.matrix_in(weights).set_row_grid(op_.input_grid.value().scale,
                                              op_.input_grid.value().zero_point);
    }
    if (slices.front().shape.arithmetic == Arithmetic::int16) set_term_sizes(weights, offsets);
    // A task takes all slices of a panel, as they read the same filters.
    job.parallel_for(panels, [&](Index panel, int) {
      for (size_t s = 0; s < slices.size(); ++s)
        prepare_panel(slices[s].matrix_in(weights), offsets[s], panel);
    });
    job.parallel_for(std::ssize(slices),
                     [&](Index i, int) { slices[i].matrix_in(weights).finish(); });
  }

  void set_term_sizes(const Buffer& weights, std::span<const std::vector<Index>> offsets) const {
    const std::vector<float> by_channel = weight_sizes(op_, 0);
    for (size_t s = 0; s < offsets.size(); ++s) {
      std::vector<float> sizes(offsets[s].size());
      std::ranges::transform(offsets[s], sizes.begin(),
                             [&, stride = op_.filter_offset(0, 1)](Index offset) {
                               return by_channel[offset / stride];
                             });
      layout_.slices[s].matrix_in(weights).set_term_sizes(sizes);
    }
  }

  // Returns where each of a slice's terms is within a filter.
  std::vector<Index> filter_offsets(const Slice& slice) const {
    const Extent kernel = op_.kernel();
    const Index channel_stride = op_.filter_offset(0, 1);
    std::vector<Index> offsets;
    for (const auto& [tap, input, first_channel, floats] : slice.segments) {
      const Index channels = op_.input_channels[input];
      const Index first_tap = (tap[kZ] * kernel[kY] + tap[kY]) * kernel[kX] + tap[kX];
      for (Index i = floats.begin; i < floats.end; ++i)
        offsets.push_back((first_channel + i % channels) * channel_stride + first_tap +
                          i / channels);
    }
    return offsets;
  }

  void prepare_panel(const gemm::Matrix& matrix, std::span<const Index> offsets,
                     Index panel) const {
    const Index width = matrix.shape().width_of(panel);
    const Interval outs = matrix.shape().columns_of({panel, panel + 1});
    std::vector<float> weights(offsets.size() * width);
    const float* filters = op_.filter(outs.begin, 0);
    const float* const steps = &op_.scale[outs.begin];
    std::vector<float> scales(steps, steps + outs.size());
    if (matrix.shape().arithmetic == Arithmetic::int8) std::ranges::fill(scales, 1);
    const Index filter_stride = op_.filter_offset(1, 0);
    // A few filters at a time, whose cache lines then stay in the L1 cache even if they share a
    // set.
    constexpr Index kFiltersAtOnce = 8;
    for (Index first = 0; first < outs.size(); first += kFiltersAtOnce) {
      const Index end = std::min(first + kFiltersAtOnce, outs.size());
      float* to = weights.data();
      for (const Index offset : offsets) {
        for (Index c = first; c < end; ++c) to[c] = filters[c * filter_stride + offset] * scales[c];
        to += width;
      }
    }
    matrix.set_panel(panel, weights.data(), steps);
  }

  void run_block(const KernelCall& call, Interval numbers) const {
    float* pixels[kLargeBlockPixels];
    const float* residuals[kLargeBlockPixels];
    for_each_row_span(call.output.box, numbers, [&](Index number, int n, Point at, Index count) {
      const auto list = [&](const View& view, auto* to) {
        const Row row = Row::of(view.sample(n), at[kZ], at[kY], {at[kX], at[kX] + count});
        for (Index i = 0; i < count; ++i) to[number - numbers.begin + i] = row[i];
      };
      list(call.output, pixels);
      if (op_.residual) list(call.inputs.back(), residuals);
    });
    const std::vector<Slice>& slices = layout_.slices;
    const Interval panels = call.own_part(slices.front().shape.panels());
    Outputs outputs = {op_, pixels, op_.residual ? residuals : nullptr};
    for (size_t s = 0; s < slices.size(); ++s, outputs.addends = pixels) {
      gemm::RowScales scales[kLargeBlockPixels / kFewestTileRows];
      const gemm::PackedRows rows = pack_block(call, slices[s], numbers, scales);
      outputs.is_last = s + 1 == slices.size();
      multiply(matrix_of(slices[s]), rows, panels,
               matrix_of(slices[outputs.is_last ? 0 : s + 1]).panel(panels.begin), outputs);
    }
    const Interval channels = slices.front().shape.columns_of(panels);
    for (Index i = 0; i < numbers.size() && has_unfused_activation(op_); ++i) {
      const Row row = {pixels[i] + channels.begin, 0, 1, channels.size()};
      apply(*op_.activation, row, row);
    }
  }

  // Each tile is converted while it is in the L1 cache.
  gemm::PackedRows pack_block(const KernelCall& call, const Slice& slice, Interval numbers,
                              gemm::RowScales* scales) const {
    auto* tile = reinterpret_cast<float*>(call.workspace);
    const gemm::PackedRows rows = {tile, numbers.size(), scales};
    for (Index first = numbers.begin; first < numbers.end; first += layout_.cpu.tile_rows) {
      const Interval own = {first, std::min(first + layout_.cpu.tile_rows, numbers.end)};
      pack_windows(call, slice, own, tile);
      matrix_of(slice).convert_tile(tile, own.size(), *scales++);
      tile += slice.shape.row_vectors() * layout_.cpu.tile_vector();
    }
    return rows;
  }

  void pack_windows(const KernelCall& call, const Slice& slice, Interval numbers,
                    float* tile) const {
    for_each_row_span(call.output.box, numbers, [&](Index number, int n, Point at, Index count) {
      float* to = tile + (number - numbers.begin) * layout_.cpu.lanes;
      for (const Segment& segment : slice.segments) {
        pack_segment(call.inputs[segment.input].sample(n), segment, at, count, to);
        to += ceil_div(segment.floats.size(), layout_.cpu.lanes) * layout_.cpu.tile_vector();
      }
    });
  }

  // Packs one segment for `count` outputs from `at` on. Those away from the padding go together.
  void pack_segment(const View& input, const Segment& segment, const Point& at, Index count,
                    float* to) const {
    Point under{};
    for (const int a : kAxes) under[a] = op_.window[a].input_index(at[a], segment.tap[a]);
    const Index size = segment.floats.size();
    if (!input.box[kZ].contains(under[kZ]) || !input.box[kY].contains(under[kY]))
      return pack({nullptr, 0, count, size}, {}, to);
    const Index stride = op_.window[kX].stride;
    const Index pixel_floats = input.stride[kX] / kFloat;
    const Interval row = {0, (input.width() - 1) * pixel_floats + input.channels};
    for (Index i = 0; i < count;) {
      const Index first =
          (under[kX] + i * stride - input.box[kX].begin) * pixel_floats + segment.floats.begin;
      const Interval inside = intersect(Interval{-first, row.end - first}, {0, size});
      const Index alike =
          inside.size() < size ? 1 : (row.end - first - size) / (stride * pixel_floats) + 1;
      const Index pixels = std::min(alike, count - i);
      pack({input.row<float>(under[kZ], under[kY]) + first, stride * pixel_floats, pixels, size},
           inside, to + i * layout_.cpu.lanes);
      i += pixels;
    }
  }

  const Convolution& op_;
  Layout layout_;
  Buffer weights_;
};

AlgorithmInfo info_of(const Convolution& op, const Variant& variant) {
  // As numbers of vector FMA instructions.
  constexpr double kToPackVector = 7;
  constexpr double kToPackSegment = 10;
  constexpr double kToUnpackVector = 3;
  constexpr double kSecondsPerSegmentAndLine = 3e-8;

  const Layout layout(op, variant.arithmetic);
  double products = 0;
  double packing = 0;
  double unpacking = 0;
  double segments = 0;
  for (const Slice& slice : layout.slices) {
    products += slice.shape.seconds_per_row();
    packing +=
        seconds_to_multiply(kToPackVector, 1) * static_cast<double>(slice.shape.row_vectors());
    unpacking +=
        seconds_to_multiply(kToUnpackVector, 1) * static_cast<double>(slice.shape.column_vectors());
    segments += static_cast<double>(slice.segments.size());
  }
  packing += seconds_to_multiply(kToPackSegment, 1) * segments;
  const double weights = seconds_to_move(layout.weight_bytes());
  double pixel = products + packing + unpacking;
  if (layout.weight_bytes() > cached_weight_bytes())
    pixel += weights / static_cast<double>(2 * layout.block_pixels);
  return {
      .algorithm = variant.name,
      .prepared_bytes = layout.weight_bytes(),
      .workspace_per_call = layout.block_pixels * layout.row_vectors * layout.cpu.lanes * kFloat,
      .seconds_per_call = kSecondsPerCall + products,
      .seconds_per_line = kSecondsPerSegmentAndLine * segments,
      .seconds_per_tile = pixel,
      .weight_seconds = weights,
      .gemm_share = products / pixel,
      .calibrated_as = kVariants[0].name,
      .max_parts = static_cast<int>(layout.slices.front().shape.panels()),
      .repeated_share = 2 * packing / pixel};
}

bool is_allowed(const Convolution& op, Arithmetic arithmetic, Precision precision) {
  const bool takes_int8 = op.input_grid && gemm::supports(Arithmetic::int8);
  switch (arithmetic) {
    case Arithmetic::int8: return takes_int8;
    case Arithmetic::int16:
      return !takes_int8 && precision == Precision::fast && gemm::supports(arithmetic);
    case Arithmetic::bf16: return !op.input_grid && precision == Precision::bf16;
    default: return !takes_int8;
  }
}

}  // namespace

std::vector<AlgorithmInfo> gemm_algorithms(const Convolution& op, Precision precision) {
  if (op.groups > 1 || (op.transposed && !op.is_pointwise())) return {};
  std::vector<AlgorithmInfo> infos;
  for (const Variant& variant : kVariants) {
    if (is_allowed(op, variant.arithmetic, precision)) infos.push_back(info_of(op, variant));
  }
  return infos;
}

std::unique_ptr<Kernel> prepare_gemm(Job& job, const Convolution& op, Algorithm algorithm) {
  const auto* variant = std::ranges::find(kVariants, algorithm, &Variant::name);
  return variant != std::end(kVariants) ? std::make_unique<GemmKernel>(job, op, *variant) : nullptr;
}

}  // namespace tilewise::cpu
