#pragma once

#include "backend/cuda/gpu.hpp"
#include "backend/device.hpp"

// The calls of Device that finish before they return. Each is one or more trips of a Shuttle.

namespace tilewise::cuda {

void move(const Gpu& gpu, const View& from, const View& to);
void fill(const Gpu& gpu, const View& out, const Pixel& pixel);
bool holds_nan(const Gpu& gpu, const View& pixels);
void warp(const Gpu& gpu, const Warp& warp, const View& source, const View& out);
void recolour(const Gpu& gpu, std::span<const Recolour> steps, const View& source, const View& out);
void blur(const Gpu& gpu, const Blur& filter, const View& source, const View& out);

}  // namespace tilewise::cuda
