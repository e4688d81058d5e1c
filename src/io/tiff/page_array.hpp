#pragma once

#include "io/source.hpp"
#include "io/tiff/page.hpp"

namespace tilewise::tiff {

/// What the arrays of one file share.
struct Document {
  SharedFile file;
  Pages pages;
  bool skip_damaged = false;
};

/// An array whose planes are these pages of the document, all of one format.
ArrayPtr page_array(std::shared_ptr<const Document> document, std::vector<const Page*> planes,
                    ArrayInfo info);

}  // namespace tilewise::tiff
