#pragma once

#include <random>
#include <vector>

#include "array/array.hpp"
#include "array/memory_array.hpp"
#include "pipeline/job.hpp"

namespace tilewise {

inline Resources resources_of(Index memory, int threads = 3) {
  return {.memory = memory, .threads = threads};
}

inline std::vector<float> random_floats(Index count, unsigned seed) {
  std::mt19937 random(seed);
  std::uniform_real_distribution<float> uniform(-1, 1);
  std::vector<float> values(count);
  for (float& value : values) value = uniform(random);
  return values;
}

/// A float32 image in memory, of seeded noise.
inline ArrayPtr random_image(Index height, Index width, int channels, unsigned seed) {
  const ArrayInfo info{.extent = {1, height, width},
                       .channels = channels,
                       .channel_axis = true,
                       .dtype = DType::f32};
  const auto values =
      std::make_shared<std::vector<float>>(random_floats(height * width * channels, seed));
  return memory_array(info, info.view(values->data(), info.box()), values);
}

}  // namespace tilewise
