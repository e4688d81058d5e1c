#pragma once

#include <set>

#include "array/axes.hpp"
#include "io/codecs/codecs.hpp"
#include "io/read/input_watch.hpp"
#include "io/read/sample_convert.hpp"

namespace tilewise {

/// An array of any rank, stored as chunks of one shape that decode independently. Immutable.
class ChunkStore {
 public:
  /// The scratch memory of one thread.
  struct Scratch {
    ChunkCodec coder;
    std::set<std::string> checked;  ///< The files that the store has already verified.
  };

  virtual ~ChunkStore() = default;

  /// The decoded chunk at a grid position, or null if it was never written. Throws ErrorKind::input
  /// if it is damaged.
  virtual const std::byte* load(std::span<const Index> position, Scratch& scratch) const = 0;
  /// Adds the chunks at these grid positions to `watch`, if they are files of their own.
  virtual void watch(std::span<const Interval> /*positions*/, InputWatch& /*watch*/) const {}
  /// Returns the bytes that the store and its library hold or allocate themselves.
  virtual Index held_bytes() const { return 0; }

  /// Sets `strides` for dimensions stored in `order`, slowest first, or else in C order. Fails if a
  /// chunk exceeds the size limit.
  void lay_out(std::vector<Index> order = {});
  Index chunk_bytes() const;

  std::string name;  ///< What messages call the store.
  std::vector<Index> shape;
  std::vector<Index> chunk;
  std::vector<Index> strides;  ///< In bytes, within a decoded chunk.
  StoredType type;
  double fill = 0;  ///< The value of chunks that were never written.
  std::vector<Codec> codecs;
};

/// One time point of a store. `axes` names the store's dimensions, and `info` describes the result.
ArrayPtr chunked_array(std::shared_ptr<const ChunkStore> store, const Axes& axes, Index time,
                       ArrayInfo info, bool skip_damaged);

/// Returns the AccessOrder for a tiled source. Wide, flat tiles are read by rows, as a warp or a
/// network would otherwise decode them many times.
AccessOrder order_for_tiles(const ArrayInfo& info, const Extent& tile);

}  // namespace tilewise
