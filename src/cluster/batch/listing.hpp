#pragma once

#include <filesystem>
#include <functional>
#include <span>

namespace tilewise {

/// The images that a folder, a glob, a CSV or an image's own name stands for, in order. All but a
/// CSV leave out those for which `is_result` holds. Fails if there is none.
std::vector<std::string> list_inputs(
    std::span<const std::string> given,
    const std::function<bool(const std::filesystem::path&)>& is_result);

}  // namespace tilewise
