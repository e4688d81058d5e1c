#pragma once

#include <functional>

#include "array/array.hpp"

namespace tilewise {

/// Computes (v - zero) * factor + plus, clips it to [low, high], and applies `then`.
struct ValueMap {
  enum class Then { nothing, sigmoid, is_positive, is_not_zero, truncate };

  float operator()(float value) const;

  double zero = 0;
  double factor = 1;
  double plus = 0;
  double low = -HUGE_VAL;
  double high = HUGE_VAL;
  Then then = Then::nothing;
};

struct ValueTable {
  std::vector<ValueMap> maps;  ///< Indexed by position along `axis`, and then by channel.
  std::optional<int> axis;     ///< Unset if the maps do not depend on the position.
  Interval softmax;            ///< The channels that a final softmax covers.
};

/// Claims memory, and returns the function that makes the table after `Budget::resolve`.
using TableMaker = std::function<std::function<ValueTable()>(Job&)>;

/// Applies the table to a float32 array, on the host and in any AccessOrder. NaN stays NaN.
ArrayPtr remapped(const ArrayPtr& source, TableMaker table);

}  // namespace tilewise
