#pragma once

#include "io/open.hpp"

namespace tilewise {

/// PGM and PPM, binary or as text.
bool is_pnm(std::string_view start);
Source open_pnm(const SharedFile& file, const OpenOptions& options);

}  // namespace tilewise
