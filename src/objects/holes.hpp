#pragma once

#include "objects/foreground.hpp"

namespace tilewise::objects {

/// Plans adding the holes to a foreground. A hole is a face-connected part of the background that
/// does not reach the image's edge, and whose neighbours all have one class. Its pixels get that
/// class, and the stored values `filler`.
std::function<void()> plan_filling_holes(Job& job, Foreground& foreground,
                                         std::vector<float> filler);

}  // namespace tilewise::objects
