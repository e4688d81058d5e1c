#pragma once

#include "transform/steps/steps.hpp"

// The pre- and postprocessing operations of bioimage.io, as transform steps. Each gives float32.

namespace tilewise {

/// Returns null if no operation has this name.
const StepKind* find_operation(std::string_view name);

/// Whether a step puts values on a new scale, as `normalize` does and `clip` does not.
inline bool rescales(const Step& step) {
  return step.name == "normalize" || (find_operation(step.name) != nullptr && step.name != "clip" &&
                                      step.name != "ensure_dtype");
}

}  // namespace tilewise
