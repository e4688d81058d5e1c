#pragma once

#include "transform/steps.hpp"

// The pre- and postprocessing operations of bioimage.io, as steps. Each gives float32.

namespace tilewise {

/// Null if there is none of this name.
const StepKind* find_operation(std::string_view name);

}  // namespace tilewise
