#pragma once

#include "io/formats/tiff/page.hpp"
#include "io/read/chunked_array.hpp"

namespace tilewise::tiff {

/// Pages as the chunks of an array of this shape, whose last `page_rank` dimensions fill one. It is
/// for arrays whose y and x are not those of their pages.
std::shared_ptr<const ChunkStore> page_store(std::vector<PagePtr> pages, std::vector<Index> shape,
                                             Index page_rank);

}  // namespace tilewise::tiff
