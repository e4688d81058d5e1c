#pragma once

#include "objects/runs.hpp"

namespace tilewise::objects {

/// Cellpose's quality control of a 2-D mask, which is the pixels in `box` that have this label. It
/// derives flows from the mask by diffusing heat from its centre, and returns their mean squared
/// distance from `flows`, which has y and x for each pixel of `labels`. `scratch` has room for
/// three times the box with a border of one pixel.
double flow_error(const Dense<std::int32_t>& labels, std::int32_t label, const Box& box,
                  const float* flows, double* scratch);

}  // namespace tilewise::objects
