#pragma once

#include "array/array.hpp"
#include "pipeline/job.hpp"

namespace tilewise {

/// The base of readers whose format can only be decoded from the top, row by row.
class RowReader : public Reader {
 public:
  RowReader(Job& job, const ArrayInfo& info, WorkKind work_kind);

  void read(const View& out) final;
  /// Names the part of the array that will be read. The default is all of it.
  void limit_to(const Box& region) { region_ = region; }

 protected:
  /// Decodes a whole row. Each call has the row after the last, or one that `restart_for` gave.
  virtual void decode_row(Index z, Index y, std::byte* row) = 0;
  /// The last row at or above `y` at which decoding can begin.
  virtual Index restart_for(Index /*y*/) const { return 0; }
  /// Called after the region's last row, so that a format can read on to a later checksum.
  virtual void verify_rest() {}

  Job& job_;
  const ArrayInfo& info_;

 private:
  Box region_;
  Buffer row_;
  Index plane_ = 0;
  Index next_row_ = 0;
};

/// An array of AccessOrder::rows. `open` owns all that the reader needs, and outlives it.
ArrayPtr row_array(ArrayInfo info,
                   std::function<std::unique_ptr<RowReader>(Job&, const ArrayInfo&)> open);

}  // namespace tilewise
