#pragma once

#include "serve/models/request_queue.hpp"

namespace tilewise::serve {

/// Puts the inputs in the signature's order, and lists the outputs if the inquiry does not. Fails
/// with Fault::usage for a wrong name, type or shape.
void conform(Inquiry& inquiry, const Signature& signature);

/// Whether the first side of every input and output is free, and so may count samples.
bool may_have_batch_axis(const Signature& signature);

}  // namespace tilewise::serve
