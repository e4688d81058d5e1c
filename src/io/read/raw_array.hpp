#pragma once

#include "array/axes.hpp"
#include "array/sink.hpp"
#include "io/open.hpp"
#include "io/read/sample_convert.hpp"

namespace tilewise {

/// Where an uncompressed array's samples are in a file. The axes may come in any order.
struct RawLayout {
  StoredType type;
  Index offset = 0;
  Extent stride{};  ///< In bytes, as is `channel_stride`.
  Index channel_stride = 0;

  /// One time point of an array with no gaps that starts at `offset`.
  static RawLayout dense(const StoredType& type, Index offset, const Axes& axes,
                         std::span<const Index> shape, bool first_is_fastest, Index time);
  /// The offset just past the array's last sample.
  Index end(const ArrayInfo& info) const;
};

/// Fails if the file is too short. `held_bytes` is the memory that parsing the file's metadata has
/// used.
ArrayPtr raw_array(SharedFile file, ArrayInfo info, const RawLayout& layout, Index held_bytes = 0);
/// Opens a reader for such an array. The file and the layout must outlive it.
std::unique_ptr<Reader> open_raw(Job& job, const File& file, const RawLayout& layout);

/// Writes the header, and then the pixels: interleaved, or if `planar` one channel after another,
/// each with all of its time points.
std::unique_ptr<Sink> make_raw_sink(Job& job, const ArrayInfo& info, const File& file,
                                    std::string header, bool planar, Index time = 0);

}  // namespace tilewise
