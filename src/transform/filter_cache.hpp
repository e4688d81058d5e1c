#pragma once

#include "transform/lazy_array.hpp"

namespace tilewise {

/// Opens the reader of a filter: an operation, such as a warp or a blur, whose neighbouring tiles
/// read some of the same source pixels. It reads each of those `overlap` times.
///
/// In a chain of filters these factors would multiply. So where the filters after this one would
/// have each of its pixels computed several times, its tiles are cached. They are also cached if
/// `tile` is given: a size that it must compute at once to be efficient.
std::unique_ptr<Reader> open_filter(Job& job, const ArrayInfo& info, const Access& access,
                                    double overlap, const OpenReader& open,
                                    std::optional<Extent> tile = {});

}  // namespace tilewise
