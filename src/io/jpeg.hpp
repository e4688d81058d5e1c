#pragma once

#include "io/source.hpp"

namespace tilewise {

Source open_jpeg(const SharedFile& file, const OpenOptions& options);

}  // namespace tilewise
