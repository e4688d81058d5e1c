#pragma once

#include "model/model_file.hpp"

namespace tilewise {

/// TensorFlow's "same" padding depends on the size, and an export of a fixed size bakes it in.
/// Where the file shows that its source pads so, this gives the layers `auto_pad` instead.
void restore_same_padding(ModelFile& model);

}  // namespace tilewise
