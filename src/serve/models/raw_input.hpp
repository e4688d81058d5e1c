#pragma once

#include "model/onnx/signature.hpp"
#include "serve/models/infer_request.hpp"

namespace tilewise::serve {

/// Gives the input of a raw binary request its name, type and shape. Its length determines one
/// dynamic dimension, and a batch axis beside that has one row. BYTES are one element. Fails with
/// ErrorKind::usage if that is not enough.
void describe_raw_input(InferRequest& request, const Signature& signature, bool has_batch_axis);

}  // namespace tilewise::serve
