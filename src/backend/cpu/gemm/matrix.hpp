#pragma once

#include <array>
#include <span>
#include <vector>

#include "base/box.hpp"

// The GEMM of packed operands, which im2col and Winograd convolution share: rows of activations
// times a constant matrix of weights.
//
// Rows are packed in tiles of as many as fill the registers, laid out [vector][row][lane]. So are
// their products. The matrix is packed in panels of two vectors of columns, [panel][term][column].
// A term is one index of the inner dimension, GEMM's K. A line is 32 bits for each column, or for
// each row: one term in float32, or two or four narrow ones.

namespace tilewise::cpu::gemm {

enum class Arithmetic {
  fp32,
  /// Float32 with fewer multiplications, by Winograd's fast inner product (FIP):
  ///
  ///     a0 b0 + a1 b1 = (a0 + b1) (a1 + b0) - a0 a1 - b0 b1
  ///
  /// The last two products are summed once for each row and each column. Two of every three terms
  /// are paired so, which gives a processor's adders as much work as its FMA units. Additions round
  /// well only between numbers of like size, so all rows, columns and terms are equilibrated by
  /// powers of two.
  fip,
  bf16,
  /// Each row and each column is scaled to a norm at which, by the Cauchy-Schwarz inequality, no
  /// sum can overflow int32. So it needs no calibration, and no row affects another.
  int16,
  /// For rows that lie on an 8-bit grid, and weights that are 8-bit integers. It is exact.
  int8,
};

constexpr Index terms_per_line(Arithmetic arithmetic) {
  return arithmetic == Arithmetic::int8 ? 4 : arithmetic >= Arithmetic::bf16 ? 2 : 1;
}
/// Whether two more lines follow a panel's weights: what each column's sum starts from, and what it
/// is multiplied by.
constexpr bool scales_columns(Arithmetic arithmetic) {
  return arithmetic != Arithmetic::fp32 && arithmetic != Arithmetic::bf16;
}

/// The norm of a row of int16. None of its values can then overflow.
inline constexpr float kInt16RowNorm = 32700;

/// The register blocking for the current instruction set.
struct RegisterBlocking {
  Index lanes = 0;
  Index tile_rows = 0;

  Index panel_columns() const { return 2 * lanes; }
  /// Returns the floats that one vector of each of a tile's rows takes.
  Index tile_vector() const { return tile_rows * lanes; }
};
RegisterBlocking register_blocking();

/// Whether the processor has vector adders beside its FMA units, and registers enough for FIP.
bool suits_fip();
/// Tests set this to run FIP on any processor with AVX-512, for matrices of any size.
inline bool forces_fip = false;
/// Whether the current instruction set has microkernels for int16, or for int8.
bool supports(Arithmetic arithmetic);

/// The layout of a matrix and of its rows.
struct Shape {
  /// A row is a concatenation of `parts`, each of which begins a new vector. For `fp32` this picks
  /// the faster of that and FIP.
  Shape(std::span<const Index> parts, Index column_count, Arithmetic wanted = Arithmetic::fp32);

  Index row_vectors() const { return std::ssize(vector_terms); }
  Index column_vectors() const { return ceil_div(columns, cpu.lanes); }
  Index panels() const { return ceil_div(columns, cpu.panel_columns()); }
  /// Returns a panel's columns, with the padding to whole vectors.
  Index width_of(Index panel) const {
    return std::min(column_vectors() * cpu.lanes - panel * cpu.panel_columns(),
                    cpu.panel_columns());
  }
  /// Returns the columns of some panels, without the padding.
  Interval columns_of(Interval panels) const {
    return {panels.begin * cpu.panel_columns(),
            std::min(panels.end * cpu.panel_columns(), columns)};
  }
  /// The size of the packed matrix, which is a whole number of vectors.
  Index floats() const;
  /// The analytical model's time for one row.
  double seconds_per_row() const;

  RegisterBlocking cpu = register_blocking();
  Arithmetic arithmetic = Arithmetic::fp32;
  std::vector<uint8_t> vector_terms;  ///< The lanes in use, for each vector of a row.
  /// The same for a converted row, in which consecutive vectors of a narrow type share one.
  std::vector<uint8_t> vector_lines;
  Index terms = 0;
  Index columns;
  Index weight_lines = 0;
  Index panel_lines = 0;  ///< The floats that a panel stores for each of its columns.
};

/// What FIP and int16 keep of each row of a tile.
struct RowScales {
  static constexpr int kMaxRows = 16;

  std::array<float, kMaxRows> pair_sum;  ///< The sum of a0 a1 over its pairs.
  std::array<float, kMaxRows> scale;     ///< What its products must be multiplied by.
  /// False if pairs would round badly for this tile, which is then multiplied plainly.
  bool are_balanced;
};

/// Rows whose tiles `Matrix::convert_tile` has converted.
struct PackedRows {
  const float* data;
  Index count;
  const RowScales* scales;  ///< For each tile.
};

/// A matrix in memory that it does not own.
class Matrix {
 public:
  Matrix(const Shape& shape, float* data) : shape_(shape), data_(data) {}

  const Shape& shape() const { return shape_; }
  /// In float32, the caller may write a panel's weights here, as [term][Shape::width_of].
  float* panel(Index number) const {
    return data_ + number * shape_.panel_lines * shape_.cpu.panel_columns();
  }
  /// For FIP and int16: what each lane of a row is multiplied by, and then for FIP 1 if the matrix
  /// is sparse. For int8: the scale and the zero point of the rows.
  float* term_scales() const {
    return data_ + shape_.panel_lines * shape_.column_vectors() * shape_.cpu.lanes;
  }

  /// For int16, before `set_panel`: each term's typical weight, or 0 if all its weights are.
  void set_term_sizes(std::span<const float> sizes) const;
  /// For int8, before `set_panel`.
  void set_row_grid(float scale, float zero_point) const;
  /// Copies a panel's weights from that layout, in any arithmetic. For int8 they are integers, and
  /// `steps` has what 1 stands for in each of the panel's columns.
  void set_panel(Index number, const float* weights, const float* steps = nullptr) const;
  /// Call this once, after all panels are written.
  void finish() const;

  /// Converts a tile of so many float32 rows for the arithmetic, in place. Lanes that are not in
  /// use must be 0.
  void convert_tile(float* tile, Index rows, RowScales& scales) const;

 private:
  const Shape& shape_;
  float* data_;
};

}  // namespace tilewise::cpu::gemm
