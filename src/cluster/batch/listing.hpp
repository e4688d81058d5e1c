#pragma once

#include <span>
#include <string>
#include <vector>

namespace tilewise {

/// The images that folders, globs, CSV files or images' own names stand for. Fails if there is
/// none.
std::vector<std::string> list_inputs(std::span<const std::string> given);

}  // namespace tilewise
