#pragma once

#include "train/checkpoint.hpp"

namespace tilewise {

/// Returns an SVG chart of the losses over the epochs, beside the other metrics of validation.
std::string curves_of(std::span<const EpochRecord> epochs);

}  // namespace tilewise
