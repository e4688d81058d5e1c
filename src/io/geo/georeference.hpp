#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace tilewise {

struct Georeference {
  // The values of the three tags that name a GeoTIFF's coordinate system.
  std::vector<std::uint16_t> keys;
  std::vector<double> numbers;
  std::string words;
};

}  // namespace tilewise
