#include "backend/cpu/cost_model.hpp"
#include "backend/cpu/gemm/fip.hpp"
#include "backend/cpu/gemm/matrix.hpp"

namespace tilewise::cpu::gemm {
namespace {

// Returns the time for one row, as a number of vector FMA instructions.
double instructions_for(const Shape& shape, Arithmetic arithmetic) {
  constexpr double kFipShare = 0.77;
  // Loads limit a panel of one vector, in any arithmetic.
  constexpr double kOneVectorShare = 1.1;
  constexpr double kToConvertVector = 5;
  constexpr double kToScaleProduct = 1.5;
  constexpr double kToScaleRow = 6;

  const bool is_fip = arithmetic == Arithmetic::fip;
  const auto vectors = static_cast<double>(shape.column_vectors());
  const auto odd = static_cast<double>(shape.column_vectors() % 2);
  const double products = static_cast<double>(shape.terms) *
                          ((vectors - odd) * (is_fip ? kFipShare : 1) + odd * kOneVectorShare);
  const double conversion = kToConvertVector * static_cast<double>(shape.row_vectors());
  if (arithmetic == Arithmetic::bf16) return (products + conversion) / 2;
  return is_fip ? products + conversion + kToScaleProduct * vectors + kToScaleRow : products;
}

}  // namespace

bool suits_fip() {
#ifdef __x86_64__
  return register_blocking().lanes == kFipLanes && (forces_fip || __builtin_cpu_is("amd") != 0);
#else
  return false;
#endif
}

Shape::Shape(std::span<const Index> parts, Index column_count, bool is_bf16)
    : columns(column_count) {
  for (const Index part : parts) {
    for (Index left = part; left > 0; left -= cpu.lanes)
      vector_terms.push_back(static_cast<uint8_t>(std::min(left, cpu.lanes)));
    terms += part;
    panel_lines += is_bf16 ? ceil_div(part, 2) : part;
  }
  if (is_bf16) {
    arithmetic = Arithmetic::bf16;
  } else if (suits_fip() && (forces_fip || instructions_for(*this, Arithmetic::fip) <
                                               instructions_for(*this, Arithmetic::fp32))) {
    arithmetic = Arithmetic::fip;
    panel_lines += kFipLines;
  }
}

Index Shape::floats() const {
  const Index term_scales = arithmetic == Arithmetic::fip ? row_vectors() + 1 : 0;
  return (panel_lines * column_vectors() + term_scales) * cpu.lanes;
}

double Shape::seconds_per_row() const {
  return seconds_to_multiply(instructions_for(*this, arithmetic), 1);
}

}  // namespace tilewise::cpu::gemm
