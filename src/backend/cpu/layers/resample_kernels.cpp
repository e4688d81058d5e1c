// A resampling gathers each pixel from its taps. Its gradient does too, with the tables transposed.

#include "backend/common/tap_table.hpp"
#include "backend/cpu/layers/backward_rows.hpp"
#include "backend/cpu/layers/kernels.hpp"
#include "backend/cpu/row_iteration.hpp"

namespace tilewise::cpu {
namespace {

class ResampleKernel final : public Kernel {
 public:
  ResampleKernel(const Resample& op, Direction direction)
      : op_(op), backward_(direction == Direction::backward) {}

  void run(const KernelCall& call) const override {
    constexpr Index kMostColumns = 2048;  // Bounds the table of columns, however wide the call.
    const Box& made = call.output.box;
    const Box& given = call.inputs[0].box;
    const std::array tables = {taps_along(kZ, made, given), taps_along(kY, made, given)};
    const Index stride = call.inputs[0].stride[kX] / Index{sizeof(float)};
    for (Index x = made[kX].begin; x < made[kX].end; x += kMostColumns) {
      const View piece = call.output.crop(made.with(kX, {x, x + kMostColumns}));
      TapTables taps = {call.inputs, tables, made.origin(), taps_along(kX, piece.box, given)};
      for (Tap& tap : taps.columns.taps) tap.index = (tap.index - given[kX].begin) * stride;
      for_each_sample_row(piece, [&](int n, Index z, Index y) {
        gather(taps, n, z, y, Row::of(piece.sample(n), z, y, piece.box[kX]));
      });
    }
  }

 private:
  struct TapTables {
    std::span<const View> inputs;
    const std::array<TapTable, 2>& tables;  // Along z and y.
    Point origin;                           // Of those.
    TapTable columns;
    std::vector<RowTap> rows;
    std::vector<IndexedRow> indexed_rows;
  };

  TapTable taps_along(int axis, const Box& made, const Box& given) const {
    return backward_ ? backward_taps(op_, axis, made[axis], given[axis])
                     : forward_taps(op_, axis, made[axis]);
  }

  void gather(TapTables& from, int sample, Index z, Index y, const Row& out) const {
    const bool by_indices = backward_ && op_.maximum;
    from.rows.clear();
    from.indexed_rows.clear();
    for (const Tap& plane : from.tables[kZ].of(z - from.origin[kZ])) {
      for (const Tap& line : from.tables[kY].of(y - from.origin[kY])) {
        const auto row = [&](size_t i) {
          return from.inputs[i].sample(sample).row<float>(plane.index, line.index);
        };
        if (by_indices) from.indexed_rows.push_back({row(0), row(1)});
        from.rows.push_back(
            {row(0), op_.indices ? plane.weight + line.weight : plane.weight * line.weight});
      }
    }
    const Tap* columns = from.columns.taps.data();
    const Index* starts = from.columns.starts.data();
    if (!by_indices)
      return resample_row(backward_ ? Resample{} : op_, from.rows, columns, starts, out);
    max_pool_backward(from.indexed_rows, columns, starts,
                      static_cast<float>(op_.index_term(kZ, z) + op_.index_term(kY, y)), out);
  }

  const Resample& op_;
  bool backward_;
};

}  // namespace

std::unique_ptr<Kernel> prepare_resample(const Resample& op, Direction direction) {
  return std::make_unique<ResampleKernel>(op, direction);
}

}  // namespace tilewise::cpu
