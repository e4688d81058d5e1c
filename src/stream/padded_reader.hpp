#pragma once

#include "core/array.hpp"

namespace tilewise {

/// A reader of Order::any for a network's input, which is float32. The region may reach past the
/// array, where each value is `outside`.
std::unique_ptr<Reader> open_padded(const Array& array, Job& job, const Box& region,
                                    double outside);

}  // namespace tilewise
