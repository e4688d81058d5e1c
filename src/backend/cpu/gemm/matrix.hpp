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
// A term is one index of the inner dimension, GEMM's K.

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
};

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

/// The layout of a matrix and of its rows.
struct Shape {
  /// A row is a concatenation of `parts`, each of which begins a new vector. In float32 this picks
  /// the faster arithmetic.
  Shape(std::span<const Index> parts, Index column_count, bool is_bf16 = false);

  Index row_vectors() const { return std::ssize(vector_terms); }
  Index column_vectors() const { return ceil_div(columns, cpu.lanes); }
  Index panels() const { return ceil_div(columns, cpu.panel_columns()); }
  /// Returns a panel's columns, with the padding to whole vectors.
  Index width_of(Index panel) const {
    return std::min(column_vectors() * cpu.lanes - panel * cpu.panel_columns(),
                    cpu.panel_columns());
  }
  /// The size of the packed matrix, which is a whole number of vectors.
  Index floats() const;
  /// The analytical model's time for one row.
  double seconds_per_row() const;

  RegisterBlocking cpu = register_blocking();
  Arithmetic arithmetic = Arithmetic::fp32;
  std::vector<uint8_t> vector_terms;  ///< The lanes in use, for each vector of a row.
  Index terms = 0;
  Index columns;
  Index panel_lines = 0;  ///< The floats that a panel stores for each of its columns.
};

/// What FIP keeps of each row of a tile.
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
  /// For FIP: what each lane of a row is multiplied by, and then 1 if the matrix is sparse.
  float* term_scales() const {
    return data_ + shape_.panel_lines * shape_.column_vectors() * shape_.cpu.lanes;
  }

  /// Copies a panel's weights from that layout, in any arithmetic.
  void set_panel(Index number, const float* weights) const;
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
