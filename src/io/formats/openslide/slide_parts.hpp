#pragma once

#include "platform/sandbox.hpp"

namespace tilewise {

/// OpenSlide opens the other files of a MIRAX, VMS, VMU or DICOM slide by itself. Fails unless all
/// that it could open lie within the sandbox.
void check_slide_parts(const std::filesystem::path& slide, const Sandbox& sandbox);

}  // namespace tilewise
