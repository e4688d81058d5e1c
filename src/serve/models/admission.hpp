#pragma once

#include "serve/models/request_queue.hpp"

namespace tilewise::serve {

/// Puts the inputs in the signature's order, and lists the outputs if the request does not. Fails
/// with ErrorKind::usage for a wrong name, type or shape.
void conform(InferRequest& request, const Signature& signature);

/// Whether the first dimension of every input and output is dynamic, and so may count samples.
bool may_have_batch_axis(const Signature& signature);

}  // namespace tilewise::serve
