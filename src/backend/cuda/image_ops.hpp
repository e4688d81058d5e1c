#pragma once

#include "backend/cuda/gpu.hpp"
#include "backend/device.hpp"

// The synchronous calls of Device. Each makes one or more transfers through a StagingStream.

namespace tilewise::cuda {

void copy_sync(const Gpu& gpu, const View& from, const View& to);
void fill(const Gpu& gpu, const View& out, const Pixel& pixel);
bool has_nan(const Gpu& gpu, const View& pixels);
void warp(const Gpu& gpu, const Warp& warp, const View& source, const View& out);
void recolour(const Gpu& gpu, std::span<const Recolour> steps, const View& source, const View& out);
void blur(const Gpu& gpu, const Blur& filter, const View& source, const View& out);

}  // namespace tilewise::cuda
