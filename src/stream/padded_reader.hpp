#pragma once

#include "transform/border.hpp"

namespace tilewise {

/// A reader of Order::any for a network's input, which is float32. The region may reach past the
/// array, where each value is `outside`.
inline std::unique_ptr<Reader> open_padded(const Array& array, Job& job, const Box& region,
                                           double outside) {
  warn_of_no_data(job, array.info());
  return open_surrounded(array, job, region, Border::constant, outside);
}

}  // namespace tilewise
