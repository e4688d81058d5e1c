#pragma once

#include "cli/command.hpp"
#include "tilewise/image.hpp"

// What the commands print, for people or as JSON.

namespace tilewise::cli {

/// "2967 x 2220 x 3 uint8".
std::string describe(const Image& image);

void print_info(Console& console, const std::string& path, const Image& image);
/// Computes a result that has no spatial axes, and shows its largest values.
void print_scores(Console& console, const Image& image, const Resources& resources);
void print_run(Console& console, const std::string& path, const Image& image, const Report& report);

}  // namespace tilewise::cli
