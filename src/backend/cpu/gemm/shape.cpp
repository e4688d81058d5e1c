#include "backend/cpu/cost_model.hpp"
#include "backend/cpu/gemm/fip.hpp"
#include "backend/cpu/gemm/matrix.hpp"

namespace tilewise::cpu::gemm {
namespace {

bool is_amd() {
#ifdef __x86_64__
  return __builtin_cpu_is("amd") != 0;
#else
  return false;
#endif
}

// Returns the time for one line of one vector, as a number of FMA instructions. Without VNNI, int16
// takes a multiplication and an addition, which share ports on Intel's cores.
double line_cost(const Shape& shape, Arithmetic arithmetic) {
  constexpr Index kAvx2Lanes = 8;
  if (arithmetic != Arithmetic::int16 || shape.cpu.lanes != kAvx2Lanes) return 1;
  return is_amd() ? 1.1 : 1.5;
}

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
  const double products = static_cast<double>(shape.weight_lines) * line_cost(shape, arithmetic) *
                          ((vectors - odd) * (is_fip ? kFipShare : 1) + odd * kOneVectorShare);
  const double conversion = kToConvertVector * static_cast<double>(shape.row_vectors());
  switch (arithmetic) {
    case Arithmetic::fp32: return products;
    case Arithmetic::bf16: return products + conversion / 2;
    case Arithmetic::int8: return products + conversion / 2 + kToScaleProduct * vectors;
    default: return products + conversion + kToScaleProduct * vectors + kToScaleRow;
  }
}

}  // namespace

bool suits_fip() { return register_blocking().lanes == kFipLanes && (forces_fip || is_amd()); }

// AVX-512 without VNNI multiplies int16 no faster than float32, and AVX2's product of bytes
// saturates.
bool supports(Arithmetic arithmetic) {
#ifdef __x86_64__
  if (register_blocking().lanes == kFipLanes) return __builtin_cpu_supports("avx512vnni") != 0;
  return arithmetic == Arithmetic::int16;
#else
  return false;
#endif
}

Shape::Shape(std::span<const Index> parts, Index column_count, Arithmetic wanted)
    : arithmetic(wanted), columns(column_count) {
  for (const Index part : parts) {
    for (Index left = part; left > 0; left -= cpu.lanes)
      vector_terms.push_back(static_cast<uint8_t>(std::min(left, cpu.lanes)));
    terms += part;
  }
  const Index together = terms_per_line(wanted);
  for (Index first = 0; first < row_vectors(); first += together) {
    const Index last = std::min(first + together, row_vectors()) - 1;
    weight_lines += vector_lines.emplace_back(
        ceil_div((last - first) * cpu.lanes + vector_terms[last], together));
  }
  if (wanted == Arithmetic::fp32 && suits_fip() &&
      (forces_fip ||
       instructions_for(*this, Arithmetic::fip) < instructions_for(*this, Arithmetic::fp32)))
    arithmetic = Arithmetic::fip;
  panel_lines = weight_lines + (scales_columns(arithmetic) ? 2 : 0);
}

Index Shape::floats() const {
  const Index term_scales = scales_columns(arithmetic) ? row_vectors() + 1 : 0;
  return (panel_lines * column_vectors() + term_scales) * cpu.lanes;
}

double Shape::seconds_per_row() const {
  return seconds_to_multiply(instructions_for(*this, arithmetic), 1);
}

}  // namespace tilewise::cpu::gemm
