#pragma once

#include <string>

#include "tilewise/options.hpp"

// Options as lines of an image's fingerprint. Equal lines mean equal pixels.

namespace tilewise {

std::string fingerprint_line(const OpenOptions& options);
std::string fingerprint_line(const Geometry& geometry);
std::string fingerprint_line(const InferOptions& options);
/// Only what decides the bytes of an output.
std::string fingerprint_line(const SaveOptions& options);

}  // namespace tilewise
