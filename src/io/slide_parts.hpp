#pragma once

#include "core/enclosure.hpp"

namespace tilewise {

/// OpenSlide opens the other files of a MIRAX, VMS, VMU or DICOM slide by itself. Fails unless all
/// that it could open lie within the enclosure.
void check_slide_parts(const std::filesystem::path& slide, const Enclosure& enclosure);

}  // namespace tilewise
