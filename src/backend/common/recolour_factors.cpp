#include "backend/common/recolour_factors.hpp"

namespace tilewise::colour {

Range Range::of(DType dtype) {
  constexpr float kEndless = std::numeric_limits<float>::infinity();
  if (dtype == DType::f32) return {-kEndless, kEndless};
  return {static_cast<float>(lowest_of(dtype)), static_cast<float>(highest_of(dtype))};
}

Line Line::of(const Rescale& op, int channel) {
  const auto coarse = static_cast<float>(op.zero[channel]);
  return {coarse, static_cast<float>(op.zero[channel] - coarse),
          static_cast<float>(op.factor[channel]), static_cast<float>(op.plus)};
}

Matrix Matrix::of(const Affine& map) {
  Matrix matrix{};
  for (int c = 0; c < 3; ++c) std::ranges::copy(map.rows[c], matrix.rows[c]);
  return matrix;
}

Stains Stains::of(const Restain& op, DType dtype) {
  const double white = static_cast<float>(white_of(dtype));
  return {
      .before = Matrix::of(op.before.compose(Affine::scaling({1 / white, 1 / white, 1 / white}))),
      .between = Matrix::of(op.between),
      .after = Matrix::of(Affine::scaling({white, white, white}).compose(op.after)),
      .darkest = static_cast<float>(op.unmixing_floor.value_or(log_floor_of(dtype))),
      .spares_glass = op.keeps_background,
      .only_unmixes = op.unmixing_floor.has_value(),
      .glass = static_cast<float>(kGlassAbove * white),
      .fading = static_cast<float>(1 / ((kGlassAbove - kTissueBelow) * white))};
}

float sixths_of(const Hue& op) { return static_cast<float>(6 * std::remainder(op.turns, 1)); }

bool rescales_integers(std::span<const Recolour> operations, DType source) {
  return source == DType::i32 && operations[0].dtype == DType::f32 &&
         std::holds_alternative<Rescale>(operations[0].op);
}

const Select* selects_integers(std::span<const Recolour> operations, DType source) {
  return source == DType::i32 && operations.size() == 1 ? std::get_if<Select>(&operations[0].op)
                                                        : nullptr;
}

}  // namespace tilewise::colour
