#pragma once

#include <filesystem>
#include <string>

namespace tilewise::zarr {

/// Brings `group`, its child `name` and that child's children up to date in the consolidated
/// metadata of each group above, if it has any. Readers that find such a copy look no further.
void consolidate(const std::filesystem::path& group, const std::string& name, int version);

}  // namespace tilewise::zarr
