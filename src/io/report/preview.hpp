#pragma once

#include "array/sink.hpp"
#include "platform/file.hpp"

namespace tilewise {

/// Passes pixels on to `sink`, and at the end writes a small PNG picture of them to `file`. Labels
/// are coloured, types other than uint8 are stretched to their range, and a volume shows its
/// middle plane.
std::unique_ptr<Sink> with_preview(std::unique_ptr<Sink> sink, Job& job, const ArrayInfo& info,
                                   const File& file);

}  // namespace tilewise
