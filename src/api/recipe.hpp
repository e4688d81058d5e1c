#pragma once

#include <string>

#include "tilewise/options.hpp"

// Options as lines of an image's recipe. Equal lines mean equal pixels.

namespace tilewise {

std::string recipe_line(const OpenOptions& options);
std::string recipe_line(const Geometry& geometry);
std::string recipe_line(const InferOptions& options);
/// Only what decides the bytes of an output.
std::string recipe_line(const SaveOptions& options);

}  // namespace tilewise
