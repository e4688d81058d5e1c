#pragma once

#include "tilewise/image.hpp"

namespace tilewise {

/// Without an image, calibrates the time model. With one, does that only if it was never done, and
/// times the layers of the networks behind it. Returns the number of new timings of layers.
std::int64_t tune_machine(const std::optional<Image>& image, const Resources& resources);

}  // namespace tilewise
