// Converts weights and rows from float32 to the form that an arithmetic multiplies.

#include <bit>
#include <cmath>

#include "backend/cpu/gemm/fip.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/gemm/conversion.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "backend/cpu/gemm/tile-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace tilewise::cpu::HWY_NAMESPACE {
namespace {

using namespace gemm;

RegisterBlocking target_registers() { return {kLanes, kTileRows}; }

// Adding this rounds to a whole number, and leaves that in the low bits.
constexpr float kToInteger = 0x1.8p23F;
// Between these, a sum of squares has neither overflowed nor lost its terms.
constexpr float kLeastSquares = 0x1p-100F;
constexpr float kMostSquares = 0x1p100F;

HWY_INLINE Bits integer_bits(Floats x, Floats factor, float offset = 0) {
  return hn::BitCast(kBits, hn::MulAdd(x, factor, splat(kToInteger + offset)));
}

HWY_INLINE Bits bf16_bits(Floats x) {
  const hn::Rebind<hwy::bfloat16_t, hn::ScalableTag<float>> halves;
  return hn::PromoteTo(
      kBits, hn::BitCast(hn::RebindToUnsigned<decltype(halves)>(), hn::DemoteTo(halves, x)));
}

// One vector of a panel's columns, as the caller gives it and as it is packed.
struct Columns {
  // Calls `visit(weights, lane)` for each term, with its lane in an unconverted row.
  template <class Visit>
  HWY_INLINE void for_each_term(Visit visit) const {
    const float* line = from;
    for (Index v = 0; v < matrix.shape().row_vectors(); ++v) {
      for (Index i = 0; i < matrix.shape().vector_terms[v]; ++i, line += width)
        visit(hn::LoadU(kFloat, line), v * kLanes + i);
    }
  }

  // `narrowed(weights, lane)` has each weight in its low bits.
  template <class Narrowed>
  HWY_INLINE void pack(Narrowed narrowed) const {
    const Shape& shape = matrix.shape();
    const Index together = terms_per_line(shape.arithmetic);
    const int bits = 32 / static_cast<int>(together);
    for (Index i = 0; i < shape.weight_lines; ++i)
      hn::Store(hn::Zero(kFloat), kFloat, to + i * width);
    Index vector = 0;
    Index first_line = 0;
    for_each_term([&](Floats weights, Index lane) HWY_ATTR {
      const Index place = lane >> std::countr_zero(static_cast<size_t>(together));
      if (place / kLanes > vector) first_line += shape.vector_lines[vector++];
      auto* const line = reinterpret_cast<uint32_t*>(to + (first_line + place % kLanes) * width);
      const Bits own = hn::And(narrowed(weights, lane), hn::Set(kBits, (1U << bits) - 1));
      const Bits shifted = hn::ShiftLeftSame(own, static_cast<int>(lane & (together - 1)) * bits);
      hn::Store(hn::Or(hn::Load(kBits, line), shifted), kBits, line);
    });
  }

  HWY_INLINE void set_ending(Ints start, Floats scale) const {
    float* const line = to + matrix.shape().weight_lines * width;
    hn::Store(hn::BitCast(kFloat, start), kFloat, line);
    hn::Store(scale, kFloat, line + width);
  }

  const Matrix& matrix;
  const float* from;
  float* to;
  Index width;
};

// Rounding lengthens a row or a column by at most half the root of its terms.
void pack_int16(const Columns& columns, const std::vector<float>& inverse_scales) {
  const float slack = std::sqrt(static_cast<float>(columns.matrix.shape().terms)) / 2 + 1;
  const float most_norm = 0x1p31F / (kInt16RowNorm + slack) - slack;
  const auto scaled = [&](Floats weights, Index lane)
                          HWY_ATTR { return hn::Mul(weights, splat(inverse_scales[lane])); };
  Floats largest = splat(std::numeric_limits<float>::min() * INT16_MAX);
  columns.for_each_term([&](Floats weights, Index lane) HWY_ATTR {
    largest = hn::Max(largest, hn::Abs(scaled(weights, lane)));
  });
  const Floats inverse = hn::Div(splat(1), largest);
  Floats squares = hn::Zero(kFloat);
  columns.for_each_term([&](Floats weights, Index lane) HWY_ATTR {
    const Floats share = hn::Mul(scaled(weights, lane), inverse);
    squares = hn::MulAdd(share, share, squares);
  });
  // A weight that is not finite makes its column's step NaN.
  const Floats step = hn::Mul(largest, nan_max(splat(1.0F / (INT16_MAX - 1)),
                                               hn::Div(hn::Sqrt(squares), splat(most_norm))));
  const Floats factor = hn::Div(splat(1), step);
  columns.pack([&](Floats weights, Index lane)
                   HWY_ATTR { return integer_bits(scaled(weights, lane), factor); });
  columns.set_ending(hn::Zero(kInt), hn::IfThenElseZero(hn::Ne(squares, splat(0)), step));
}

// Rows are unsigned, so each sum starts by taking away what their zero point will add.
void pack_int8(const Columns& columns, Floats steps) {
  const float* const grid = columns.matrix.term_scales();
  Ints sums = hn::Zero(kInt);
  columns.pack([&](Floats weights, Index) HWY_ATTR {
    sums = hn::Add(sums, hn::ConvertTo(kInt, weights));
    return integer_bits(weights, splat(1));
  });
  columns.set_ending(hn::Mul(sums, hn::Set(kInt, -static_cast<int32_t>(grid[1]))),
                     hn::Mul(steps, splat(grid[0])));
}

void narrow_panel(const Matrix& matrix, Index panel, const float* weights, const float* steps) {
  const Shape& shape = matrix.shape();
  const Index width = shape.width_of(panel);
  std::vector<float> inverse_scales;
  for (Index i = 0; i < shape.row_vectors() * kLanes && shape.arithmetic == Arithmetic::int16; ++i)
    inverse_scales.push_back(matrix.term_scales()[i] != 0 ? 1 / matrix.term_scales()[i] : 0);
  for (Index c = 0; c < width; c += kLanes) {
    const Columns columns = {matrix, weights + c, matrix.panel(panel) + c, width};
    if (shape.arithmetic == Arithmetic::int16) {
      pack_int16(columns, inverse_scales);
    } else if (shape.arithmetic == Arithmetic::int8) {
      pack_int8(columns, load_up_to(steps + c, shape.columns_of({panel, panel + 1}).size() - c));
    } else {
      columns.pack([](Floats values, Index) HWY_ATTR { return bf16_bits(values); });
    }
  }
}

// Replaces each vector of a tile by the low bits of `narrowed(values, vector, row)`. Consecutive
// vectors of a row then share one.
template <class T, class Narrowed>
HWY_INLINE void narrow_rows(float* tile, Index vectors, Narrowed narrowed) {
  constexpr Index kTogether = sizeof(float) / sizeof(T);
  const hn::Rebind<T, hn::ScalableTag<float>> narrow;
  for (Index v = 0; v < vectors; ++v) {
    const float* const from = tile + v * kTileVector;
    T* const to = reinterpret_cast<T*>(tile + v / kTogether * kTileVector) + v % kTogether * kLanes;
    const auto of_vector = narrowed(v);
    for_each_index<kTileRows>([&](Index r) HWY_ATTR {
      const Bits bits = of_vector(hn::Load(kFloat, from + r * kLanes), r);
      hn::Store(hn::TruncateTo(narrow, bits), narrow, to + r * kTogether * kLanes);
    });
  }
}

// Returns the norm of a row whose squares float32 cannot sum. It is NaN if a value is not finite.
HWY_NOINLINE float extreme_norm(const Matrix& matrix, const float* row) {
  constexpr double kLeastNorm = 0x1p-110;  // Its reciprocal scales a row without overflow.
  double squares = 0;
  for (Index v = 0; v < matrix.shape().row_vectors(); ++v, row += kTileVector) {
    if (hn::AllTrue(kFloat, hn::Eq(hn::Load(kFloat, row), splat(0)))) continue;
    for (Index i = 0; i < kLanes; ++i)
      squares += std::pow(double{row[i]} * matrix.term_scales()[v * kLanes + i], 2);
  }
  return std::isfinite(squares) ? static_cast<float>(std::max(std::sqrt(squares), kLeastNorm))
                                : NAN;
}

HWY_INLINE void find_row_scales(const Matrix& matrix, const float* tile, Index rows, RowScales& out,
                                float* factors) {
  Floats squares[kTileRows];
  for_each_index<kTileRows>([&](Index r) HWY_ATTR { squares[r] = hn::Zero(kFloat); });
  for (Index v = 0; v < matrix.shape().row_vectors(); ++v) {
    const Floats scales = hn::Load(kFloat, matrix.term_scales() + v * kLanes);
    for_each_index<kTileRows>([&](Index r) HWY_ATTR {
      const Floats x = hn::Mul(hn::Load(kFloat, tile + v * kTileVector + r * kLanes), scales);
      squares[r] = hn::MulAdd(x, x, squares[r]);
    });
  }
  for_each_index<ceil_div(kTileRows, kLanes)>([&](Index part) HWY_ATTR {
    const Index first = part * kLanes;
    Floats some[std::min(kTileRows, kLanes)];
    for_each_index<std::min(kTileRows, kLanes)>(
        [&](Index r) HWY_ATTR { some[r] = squares[std::min(first + r, kTileRows - 1)]; });
    const Floats sums = lane_sums(some);
    const auto is_usual =
        hn::And(hn::Gt(sums, splat(kLeastSquares)), hn::Lt(sums, splat(kMostSquares)));
    Floats norms = hn::Sqrt(hn::IfThenElse(is_usual, sums, splat(1)));
    const auto unusual = hn::AndNot(is_usual, hn::FirstN(kFloat, std::max<Index>(rows - first, 0)));
    for (auto left = hn::BitsFromMask(kFloat, unusual); left != 0; left &= left - 1) {
      const int lane = std::countr_zero(left);
      norms = hn::InsertLane(norms, lane, extreme_norm(matrix, tile + (first + lane) * kLanes));
    }
    hn::StoreU(hn::Mul(norms, splat(1 / kInt16RowNorm)), kFloat, &out.scale[first]);
    hn::StoreU(hn::Div(splat(kInt16RowNorm), norms), kFloat, factors + first);
  });
}

HWY_FLATTEN void narrow_tile(const Matrix& matrix, float* tile, Index rows, RowScales& out) {
  const Index vectors = matrix.shape().row_vectors();
  const float* const term_scales = matrix.term_scales();
  if (matrix.shape().arithmetic == Arithmetic::bf16) {
    narrow_rows<uint16_t>(tile, vectors, [](Index) HWY_ATTR {
      return [](Floats x, Index) HWY_ATTR { return bf16_bits(x); };
    });
  } else if (matrix.shape().arithmetic == Arithmetic::int8) {
    const auto on_grid = [factor = splat(1 / term_scales[0]), zero = term_scales[1]](
                             Floats x, Index) HWY_ATTR { return integer_bits(x, factor, zero); };
    narrow_rows<uint8_t>(tile, vectors, [&](Index) HWY_ATTR { return on_grid; });
  } else {
    float factors[RowScales::kMaxRows];
    find_row_scales(matrix, tile, rows, out, factors);
    narrow_rows<uint16_t>(tile, vectors, [&](Index v) HWY_ATTR {
      return [&factors, scales = hn::Load(kFloat, term_scales + v * kLanes)](Floats x, Index r)
                 HWY_ATTR { return integer_bits(hn::Mul(x, scales), splat(factors[r])); };
    });
  }
}

}  // namespace
}  // namespace tilewise::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tilewise::cpu {

HWY_EXPORT(target_registers);
HWY_EXPORT(narrow_panel);
HWY_EXPORT(narrow_tile);

gemm::RegisterBlocking gemm::register_blocking() {
  return HWY_DYNAMIC_DISPATCH(target_registers)();
}

// A row's values then have the sizes of their products, whatever the scales of their channels.
void gemm::Matrix::set_term_sizes(std::span<const float> sizes) const {
  float* to = term_scales();
  for (const Index count : shape_.vector_terms) {
    std::fill(std::ranges::copy(sizes.first(count), to).out, to + shape_.cpu.lanes, 0.0F);
    sizes = sizes.subspan(count);
    to += shape_.cpu.lanes;
  }
}

void gemm::Matrix::set_row_grid(float scale, float zero_point) const {
  term_scales()[0] = scale;
  term_scales()[1] = zero_point;
}

void gemm::Matrix::set_panel(Index number, const float* weights, const float* steps) const {
  if (terms_per_line(shape_.arithmetic) > 1)
    return HWY_DYNAMIC_DISPATCH(narrow_panel)(*this, number, weights, steps);
  std::copy_n(weights, shape_.terms * shape_.width_of(number), panel(number));
}

void gemm::Matrix::finish() const {
  if (shape_.arithmetic == Arithmetic::fip) equilibrate(*this);
}

void gemm::Matrix::convert_tile(float* tile, Index rows, RowScales& scales) const {
  if (shape_.arithmetic == Arithmetic::fip) equilibrate(*this, tile, rows, scales);
  if (terms_per_line(shape_.arithmetic) > 1)
    HWY_DYNAMIC_DISPATCH(narrow_tile)(*this, tile, rows, scales);
}

}  // namespace tilewise::cpu
#endif
