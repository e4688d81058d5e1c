#include "base/bytes.hpp"

#include "base/error.hpp"

namespace tilewise {

std::string format_bytes(Index bytes) {
  constexpr std::array kUnits = {"KiB", "MiB", "GiB", "TiB"};
  if (bytes < kKiB) return text("{} bytes", bytes);
  double amount = static_cast<double>(bytes) / kKiB;
  size_t unit = 0;
  for (; amount >= kKiB && unit + 1 < kUnits.size(); ++unit) amount /= kKiB;
  return text("{} {}", fixed(amount, amount < 10 ? 1 : 0), kUnits[unit]);
}

}  // namespace tilewise
