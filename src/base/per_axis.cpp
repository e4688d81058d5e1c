#include "base/per_axis.hpp"

#include <cmath>

#include "base/box.hpp"
#include "base/error.hpp"

namespace tilewise {

std::array<double, 3> positive_per_axis(std::span<const double> values, int rank,
                                        std::string_view option, double absent) {
  if (values.size() != 1 && std::ssize(values) != rank) {
    fail(ErrorKind::usage, "{} {}: give one value, or one for each of the {} axes", option,
         join(values), rank);
  }
  if (!std::ranges::all_of(values, [](double v) { return std::isfinite(v) && v > 0; })) {
    fail(ErrorKind::usage, "{} {}: give numbers above 0", option, join(values));
  }
  std::array<double, 3> result = {absent, absent, absent};
  for (int i = 0; i < rank; ++i) result[kX - i] = values[i % values.size()];
  return result;
}

void check_per_channel(std::span<const double> values, int channels, std::string_view option) {
  if (values.size() > 1 && std::ssize(values) != channels) {
    fail(ErrorKind::usage, "{} {}: give one value, or one for each of the image's {} channels",
         option, join(values), channels);
  }
}

}  // namespace tilewise
