// The GEMM's microkernel, and its loop over tiles and panels. Highway compiles this once for each
// instruction set.
//
// A sink takes the products while they are in registers. It has:
//
//     kRowMultiple                    The microkernel's rows are rounded up to a multiple of this.
//     kTakesAll                       Whether it has microkernels for bf16 and int8 too.
//     prefetch(sums, rows, panel)     Called before a tile is multiplied. The sums are not set.
//     store(sums, rows, panel)        Takes the tile's finished sums.

#if defined(TILEWISE_GEMM_MICROKERNEL_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef TILEWISE_GEMM_MICROKERNEL_INL
#undef TILEWISE_GEMM_MICROKERNEL_INL
#else
#define TILEWISE_GEMM_MICROKERNEL_INL
#endif

#include <utility>

#include "backend/cpu/gemm/fip.hpp"
#include "backend/cpu/gemm/matrix.hpp"
#include "backend/cpu/gemm/tile-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace tilewise::cpu::HWY_NAMESPACE {

/// Calls `visit(sum, row, vector)` for each of a tile's sums.
template <Index kRows, Index kVectors, class Visit>
HWY_INLINE void for_each_sum(Floats (&sums)[kRows][kVectors], Visit visit) {
  for_each_index<kRows>([&](Index r) HWY_ATTR {
    for_each_index<kVectors>([&](Index v) HWY_ATTR { visit(sums[r][v], r, v); });
  });
}

template <gemm::Arithmetic kArithmetic>
HWY_INLINE Floats add_product(Floats a, Floats b, Floats sum) {
  using enum gemm::Arithmetic;
#if HWY_TARGET == HWY_AVX3
  // Highway has these only in targets of their own, which would each compile all kernels again.
  if constexpr (kArithmetic == bf16)
    asm("vdpbf16ps %2, %1, %0" : "+v"(sum.raw) : "v"(a.raw), "v"(b.raw));
  if constexpr (kArithmetic == int16)
    asm("vpdpwssd %2, %1, %0" : "+v"(sum.raw) : "v"(a.raw), "v"(b.raw));
  if constexpr (kArithmetic == int8)
    asm("vpdpbusd %2, %1, %0" : "+v"(sum.raw) : "v"(a.raw), "v"(b.raw));
  // FIP leaves no register spare. With a free choice of the result's, the compiler spills sums.
  if constexpr (kArithmetic == fip)
    asm("vfmadd231ps %2, %1, %0" : "+v"(sum.raw) : "v"(a.raw), "v"(b.raw));
  if constexpr (kArithmetic != fp32) return sum;
#else
  const hn::Repartition<hwy::bfloat16_t, hn::ScalableTag<float> > halves;
  if constexpr (kArithmetic == bf16) {
    return hn::Add(sum,
                   hn::WidenMulPairwiseAdd(kFloat, hn::BitCast(halves, a), hn::BitCast(halves, b)));
  }
  if constexpr (kArithmetic == int16) {
    const hn::Repartition<int16_t, hn::ScalableTag<float> > shorts;
    const Ints pairs =
        hn::WidenMulPairwiseAdd(kInt, hn::BitCast(shorts, a), hn::BitCast(shorts, b));
    Ints total = hn::Add(hn::BitCast(kInt, sum), pairs);
#if HWY_ARCH_X86
    asm("" : "+x"(total.raw));  // Otherwise the compiler defers the additions, and spills.
#endif
    return hn::BitCast(kFloat, total);
  }
#endif
  return hn::MulAdd(a, b, sum);
}

/// Adds one line of a panel, or with FIP a pair of them. Integer sums are held as floats' bits.
template <gemm::Arithmetic kArithmetic, Index kRows, Index kVectors>
HWY_INLINE void add_terms(Floats (&sums)[kRows][kVectors], const float* tile, const float* panel) {
  constexpr bool kIsPair = kArithmetic == gemm::Arithmetic::fip;
  constexpr Index kWeights = kIsPair ? 2 * kVectors : kVectors;
  Floats b[kWeights];
  for_each_index<kWeights>([&](Index i) HWY_ATTR { b[i] = hn::Load(kFloat, panel + i * kLanes); });
  for_each_sum(sums, [&](Floats& sum, Index r, Index v) HWY_ATTR {
    const Floats a = splat(tile[r * kLanes]);
    if constexpr (kIsPair) {
      sum = add_product<kArithmetic>(hn::Add(a, b[kVectors + v]),
                                     hn::Add(splat(tile[r * kLanes + 1]), b[v]), sum);
    } else {
      sum = add_product<kArithmetic>(a, b[v], sum);
    }
  });
}

/// The operands of one call of the microkernel.
struct TileProduct {
  const gemm::Shape& shape;
  const float* tile;
  const gemm::RowScales* scales;
  Interval rows;
  Index panel;
  const float* weights;
  const char* prefetched;  ///< It prefetches from here on, by this stride for each panel line.
  Index prefetch_stride;
};

template <gemm::Arithmetic kArithmetic, Index kRows, Index kVectors, class Sink>
HWY_NOINLINE HWY_FLATTEN void microkernel(const TileProduct& call, const Sink& sink) {
  using enum gemm::Arithmetic;
  constexpr bool kIsFip = kArithmetic == fip;
  constexpr Index kWidth = kVectors * kLanes;
  const float* tile = call.tile;
  const float* panel = call.weights;
  const char* ahead = call.prefetched;
  const Index stride = call.prefetch_stride;
  Floats sums[kRows][kVectors];
  sink.prefetch(sums, call.rows, call.panel);
  for_each_sum(sums, [&](Floats& sum, Index r, Index v) HWY_ATTR {
    sum = kIsFip || kArithmetic == int8
              ? hn::Load(kFloat, panel + call.shape.weight_lines * kWidth + v * kLanes)
              : hn::Zero(kFloat);
    if constexpr (kIsFip) sum = hn::Sub(sum, splat(call.scales->pair_sum[r]));
  });
  for (const Index count : call.shape.vector_lines) {
    const float* lane = tile;
    const float* end = tile + count;
    const auto advance = [&](Index lines) {
      for (Index i = 0; i < lines; ++i, ahead += stride) __builtin_prefetch(ahead, 0, 2);
      lane += lines;
      panel += lines * kWidth;
    };
    tile += kTileVector;
    for_each_index<kRows>([&](Index r) HWY_ATTR { __builtin_prefetch(tile + r * kLanes); });
    for (; kIsFip && end - lane >= gemm::kFipPeriod; advance(gemm::kFipPeriod)) {
      add_terms<kArithmetic>(sums, lane, panel);
      add_terms<fp32>(sums, lane + 2, panel + 2 * kWidth);
    }
    for (; lane != end; advance(1)) add_terms<kIsFip ? fp32 : kArithmetic>(sums, lane, panel);
  }
  if (gemm::scales_columns(kArithmetic) || call.shape.arithmetic == fip) {
    for_each_sum(sums, [&](Floats& sum, Index r, Index v) HWY_ATTR {
      if constexpr (kArithmetic >= int16) sum = hn::ConvertTo(kFloat, hn::BitCast(kInt, sum));
      sum = hn::Mul(sum, hn::Load(kFloat, panel + kWidth + v * kLanes));
      if constexpr (kArithmetic != int8) sum = hn::Mul(sum, splat(call.scales->scale[r]));
    });
  }
  sink.store(sums, call.rows, call.panel);
}

template <gemm::Arithmetic kArithmetic, class Sink>
HWY_INLINE void multiply_tile(const TileProduct& call, const Sink& sink) {
  constexpr Index kMultiple = Sink::kRowMultiple;
  static constexpr auto kBySize = []<size_t... kIndex>(std::index_sequence<kIndex...>) {
    return std::array{std::array{&microkernel<kArithmetic, (kIndex + 1) * kMultiple, 1, Sink>,
                                 &microkernel<kArithmetic, (kIndex + 1) * kMultiple, 2, Sink>}...};
  }(std::make_index_sequence<kTileRows / kMultiple>{});
  const bool is_wide = call.shape.columns > (2 * call.panel + 1) * kLanes;
  kBySize[(call.rows.size() - 1) / kMultiple][is_wide ? 1 : 0](call, sink);
}

/// Multiplies rows by some of a matrix's panels. `next` is the panel that will be used after those.
template <class Sink>
HWY_INLINE void multiply(const gemm::Matrix& matrix, const gemm::PackedRows& rows, Interval panels,
                         const float* next, const Sink& sink) {
  using enum gemm::Arithmetic;
  const gemm::Shape& shape = matrix.shape();
  const Index tiles = ceil_div(rows.count, kTileRows);
  // Each tile prefetches its share of the next panel.
  TileProduct call = {.shape = shape,
                      .prefetch_stride = ceil_div(2 * kLanes * Index{sizeof(float)}, tiles)};
  for (call.panel = panels.begin; call.panel < panels.end; ++call.panel) {
    call.weights = matrix.panel(call.panel);
    call.prefetched = reinterpret_cast<const char*>(
        call.panel + 1 < panels.end ? matrix.panel(call.panel + 1) : next);
    for (Index t = 0; t < tiles; ++t, call.prefetched += call.prefetch_stride * shape.panel_lines) {
      call.tile = rows.data + t * shape.row_vectors() * kTileVector;
      call.scales = rows.scales + t;
      call.rows = {t * kTileRows, std::min((t + 1) * kTileRows, rows.count)};
      if (shape.arithmetic == bf16) {
        if constexpr (Sink::kTakesAll) multiply_tile<bf16>(call, sink);
      } else if (shape.arithmetic == int8) {
        if constexpr (Sink::kTakesAll && HWY_TARGET == HWY_AVX3) multiply_tile<int8>(call, sink);
      } else if (shape.arithmetic == int16) {
        multiply_tile<int16>(call, sink);
      } else if (shape.arithmetic == fip && call.scales->are_balanced) {
        if constexpr (kLanes == gemm::kFipLanes) multiply_tile<fip>(call, sink);
      } else {
        multiply_tile<fp32>(call, sink);
      }
    }
  }
}

}  // namespace tilewise::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
