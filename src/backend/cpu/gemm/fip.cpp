// Equilibrates weights and rows for FIP.

#include <bit>
#include <cmath>

#include "backend/cpu/gemm/fip.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/gemm/fip.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "backend/cpu/gemm/tile-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace tilewise::cpu::HWY_NAMESPACE {
namespace {

using namespace gemm;

constexpr int kFractionBits = 23;
constexpr uint32_t kExponentBias = 127;

// Returns a power of two that is within a factor of the root of 2 from the root of x.
HWY_INLINE Floats rough_root(Floats x) {
  const Bits exponent = hn::Add(hn::ShiftRight<kFractionBits + 1>(hn::BitCast(kBits, hn::Abs(x))),
                                hn::Set(kBits, kExponentBias / 2 + 1));
  return hn::BitCast(kFloat, hn::ShiftLeft<kFractionBits>(exponent));
}

// Scales each term so that its largest weight is from 1 to 2. A row's values then have the sizes of
// their largest products, whatever the scales of their channels. Every other pair gets a minus
// sign, so that the sums over pairs do not grow with their number where all values are positive.
void find_term_scales(const Matrix& matrix) {
  const Shape& shape = matrix.shape();
  std::fill_n(matrix.term_scales(), shape.row_vectors() * kLanes, 0.0F);
  Index nonzero = 0;
  for (Index v = 0, term = 0; v < shape.row_vectors(); ++v) {
    for (Index lane = 0; lane < shape.vector_terms[v]; ++lane, ++term) {
      Floats largest = hn::Zero(kFloat);
      for (Index p = 0; p < shape.panels(); ++p) {
        const Index width = shape.width_of(p);
        for (Index c = 0; c < width; c += kLanes) {
          const Floats size = hn::Abs(hn::Load(kFloat, matrix.panel(p) + term * width + c));
          largest = hn::Max(largest, hn::IfThenElseZero(hn::IsFinite(size), size));
          nonzero += static_cast<Index>(hn::CountTrue(kFloat, hn::Ne(size, splat(0))));
        }
      }
      const auto bits = std::bit_cast<uint32_t>(hn::ReduceMax(kFloat, largest));
      const auto scale = std::bit_cast<float>(bits >> kFractionBits << kFractionBits);
      const bool flips = lane % kFipPeriod == 1 && (v + lane) % 2 == 1;
      matrix.term_scales()[v * kLanes + lane] = flips ? -scale : scale;
    }
  }
  // Every input of a row adds its rounding error to every output, even to one that ignores it.
  constexpr double kLeastDensity = 0.8;
  const bool is_sparse = static_cast<double>(nonzero) <
                         kLeastDensity * static_cast<double>(shape.terms * shape.columns);
  matrix.term_scales()[shape.row_vectors() * kLanes] = is_sparse ? 1 : 0;
}

// Applies the terms' scales to one vector of columns, and scales each to a norm of about 1.
void equilibrate_columns(const Matrix& matrix, float* columns, Index width) {
  const Shape& shape = matrix.shape();
  Floats squares = hn::Zero(kFloat);
  float* line = columns;
  for (Index v = 0; v < shape.row_vectors(); ++v) {
    const Floats scales = hn::Load(kFloat, matrix.term_scales() + v * kLanes);
    HWY_ALIGN float inverses[kLanes];
    hn::Store(hn::IfThenElseZero(hn::Ne(scales, splat(0)), hn::Div(splat(1), scales)), kFloat,
              inverses);
    for (Index lane = 0; lane < shape.vector_terms[v]; ++lane, line += width) {
      const Floats weights = hn::Mul(hn::Load(kFloat, line), splat(inverses[lane]));
      squares = hn::MulAdd(weights, weights, squares);
      hn::Store(weights, kFloat, line);
    }
  }
  const Floats norm = rough_root(squares);
  const Floats inverse = hn::Div(splat(1), norm);
  // Its error would be the same in all rows, and so not average out in a pool. The sum is
  // compensated.
  Floats pair_sum = hn::Zero(kFloat);
  Floats lost = hn::Zero(kFloat);
  const auto subtract_product = [&](Floats a, Floats b) HWY_ATTR {
    const Floats next = hn::NegMulAdd(a, b, pair_sum);
    lost = hn::Add(lost, hn::NegMulAdd(a, b, hn::Sub(pair_sum, next)));
    pair_sum = next;
  };
  line = columns;
  for (const Index terms : shape.vector_terms) {
    Floats previous = hn::Zero(kFloat);
    for (Index lane = 0; lane < terms; ++lane, line += width) {
      const Floats weights = hn::Mul(hn::Load(kFloat, line), inverse);
      if (lane % kFipPeriod == 1 && lane + 1 < terms) subtract_product(previous, weights);
      hn::Store(previous = weights, kFloat, line);
    }
  }
  hn::Store(hn::Add(pair_sum, lost), kFloat, line);
  hn::Store(hn::IfThenElseZero(hn::Ne(squares, splat(0)), norm), kFloat, line + width);
}

void equilibrate_matrix(const Matrix& matrix) {
  find_term_scales(matrix);
  for (Index p = 0; p < matrix.shape().panels(); ++p) {
    const Index width = matrix.shape().width_of(p);
    for (Index c = 0; c < width; c += kLanes)
      equilibrate_columns(matrix, matrix.panel(p) + c, width);
  }
}

bool is_zero(const float* row, Index vectors) {
  for (Index v = 0; v < vectors; ++v) {
    if (!hn::AllTrue(kFloat, hn::Eq(hn::Load(kFloat, row + v * kTileVector), splat(0))))
      return false;
  }
  return true;
}

// Scales each row to a norm of about 1. A tile goes without pairs if a row's squares would overflow
// or underflow, or if a few outliers dominate a row, as the error of all its outputs would be
// theirs.
HWY_FLATTEN void equilibrate_tile(const Matrix& matrix, float* tile, Index rows, RowScales& out) {
  if constexpr (kLanes == kFipLanes) {
    constexpr float kLargestSquares = 0x1p100F;
    constexpr float kFewestEffectiveTerms = 3;
    constexpr uint8_t kFirstOfPair[sizeof(uint64_t)] = {0b01001001, 0b00010010};
    const Index vectors = matrix.shape().row_vectors();
    const float* term_scales = matrix.term_scales();

    Floats squares[kTileRows];
    Floats pairs[kTileRows];
    Floats sizes[kTileRows];
    for_each_index<kTileRows>(
        [&](Index r) HWY_ATTR { squares[r] = pairs[r] = sizes[r] = hn::Zero(kFloat); });
    for (Index v = 0; v < vectors; ++v) {
      const Floats scales = hn::Load(kFloat, term_scales + v * kLanes);
      const Index in_triples = matrix.shape().vector_terms[v] / kFipPeriod * kFipPeriod;
      const auto is_first =
          hn::And(hn::LoadMaskBits(kFloat, kFirstOfPair), hn::FirstN(kFloat, in_triples));
      for_each_index<kTileRows>([&](Index r) HWY_ATTR {
        const Floats x = hn::Mul(hn::Load(kFloat, tile + v * kTileVector + r * kLanes), scales);
        squares[r] = hn::MulAdd(x, x, squares[r]);
        pairs[r] = hn::MulAdd(x, hn::IfThenElseZero(is_first, hn::Slide1Down(kFloat, x)), pairs[r]);
      });
    }
    const Floats square = lane_sums(squares);
    const auto is_extreme =
        hn::Or(hn::Gt(square, splat(kLargestSquares)), hn::Lt(square, splat(1 / kLargestSquares)));
    const Floats norm = hn::IfThenElse(is_extreme, splat(1), rough_root(square));
    const Floats inverse = hn::Div(splat(1), norm);
    hn::StoreU(hn::Mul(hn::Mul(lane_sums(pairs), inverse), inverse), kFloat, out.pair_sum.data());
    hn::StoreU(norm, kFloat, out.scale.data());
    HWY_ALIGN float inverses[kLanes];
    hn::Store(inverse, kFloat, inverses);
    for (Index v = 0; v < vectors; ++v) {
      const Floats scales = hn::Load(kFloat, term_scales + v * kLanes);
      for_each_index<kTileRows>([&](Index r) HWY_ATTR {
        float* at = tile + v * kTileVector + r * kLanes;
        const Floats x = hn::Mul(hn::Mul(hn::Load(kFloat, at), scales), splat(inverses[r]));
        sizes[r] = hn::Add(sizes[r], hn::Abs(x));
        hn::Store(x, kFloat, at);
      });
    }
    // The square of a row's 1-norm over that of its 2-norm counts the terms that matter.
    const Floats size = hn::Mul(lane_sums(sizes), norm);
    const auto has_outliers =
        hn::Lt(hn::Mul(size, size), hn::Mul(square, splat(kFewestEffectiveTerms)));
    out.are_balanced = term_scales[vectors * kLanes] == 0 &&
                       hn::AllFalse(kFloat, hn::And(has_outliers, hn::FirstN(kFloat, rows)));
    for (auto left = hn::BitsFromMask(kFloat, hn::And(is_extreme, hn::FirstN(kFloat, rows)));
         left != 0; left &= left - 1) {
      const int row = std::countr_zero(left);
      if (is_zero(tile + row * kLanes, vectors)) {
        out.scale[row] = 0;
      } else {
        out.are_balanced = false;
      }
    }
  }
}

}  // namespace
}  // namespace tilewise::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tilewise::cpu {

HWY_EXPORT(equilibrate_matrix);
HWY_EXPORT(equilibrate_tile);

void gemm::equilibrate(const Matrix& matrix) { HWY_DYNAMIC_DISPATCH(equilibrate_matrix)(matrix); }

void gemm::equilibrate(const Matrix& matrix, float* tile, Index rows, RowScales& scales) {
  HWY_DYNAMIC_DISPATCH(equilibrate_tile)(matrix, tile, rows, scales);
}

}  // namespace tilewise::cpu
#endif
