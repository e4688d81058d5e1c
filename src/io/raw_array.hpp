#pragma once

#include "io/samples.hpp"
#include "io/source.hpp"

namespace tilewise {

/// Where an uncompressed array's samples are in a file. The axes may come in any order.
struct RawLayout {
  StoredType type;
  Index offset = 0;
  Extent stride{};  ///< In bytes, as is the channels'.
  Index channel_stride = 0;
};

ArrayPtr raw_array(SharedFile file, ArrayInfo info, const RawLayout& layout);

}  // namespace tilewise
