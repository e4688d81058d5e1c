#pragma once

#include <filesystem>

namespace tilewise::zarr {

/// Fails, naming it, if the folder holds anything but one image: its metadata, its levels and their
/// chunks. Replacing the folder would delete that too.
void check_holds_one_image(const std::filesystem::path& folder);

}  // namespace tilewise::zarr
