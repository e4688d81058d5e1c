#pragma once

#include "core/array.hpp"
#include "graph/model.hpp"

namespace tilewise {

/// The model's output for a float32 input, after the activation and the argmax or threshold that
/// `options` name. An input of a size that the model cannot take is padded with zeros at its high
/// ends, and the output cropped to match.
ArrayPtr apply_network(std::shared_ptr<const ModelFile> model, ArrayPtr input,
                       const InferOptions& options);

}  // namespace tilewise
