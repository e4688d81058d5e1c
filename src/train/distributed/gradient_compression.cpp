#include "train/distributed/gradient_compression.hpp"

#include <bit>
#include <cstring>

namespace tilewise {
namespace {

using Wire = ClusterConfig::GradientType;

// IEEE's half, or its first byte. What is below the normal range becomes 0.
template <class Code>
struct SmallFloat {
  static constexpr int kSignShift = 32 - 8 * sizeof(Code);
  static constexpr int kMantissa = 8 * sizeof(Code) - 6;
  static constexpr int kDropped = 23 - kMantissa;
  static constexpr int32_t kRebias = (127 - 15) << kMantissa;
  static constexpr uint32_t kSign = 1U << 31;

  static Code encode(float value) {
    const auto bits = std::bit_cast<uint32_t>(value);
    const int32_t size =
        static_cast<int32_t>(((bits & ~kSign) + (1U << (kDropped - 1))) >> kDropped) - kRebias;
    return static_cast<Code>(size < 1 << kMantissa ? 0 : (bits & kSign) >> kSignShift | size);
  }

  static float decode(uint32_t code) {
    const uint32_t sign = code << kSignShift & kSign;
    const uint32_t size = code & ~(kSign >> kSignShift);
    return std::bit_cast<float>(size == 0 ? 0 : sign | (size + kRebias) << kDropped);
  }

  static void encode(std::span<float> values, std::byte* to) {
    constexpr float kTop = 0x1p15F;
    constexpr float kLeastUnit = 0x1p-110F;
    uint32_t largest = 0;  // As bits, among which NaN is the largest.
    for (const float value : values)
      largest = std::max(largest, std::bit_cast<uint32_t>(value) & ~kSign);
    const float unit = std::max(std::bit_cast<float>(largest) / kTop, kLeastUnit);
    const float scale = 1 / unit;
    std::memcpy(to, &unit, sizeof unit);
    for (size_t i = 0; i < values.size(); ++i) {
      const Code code = encode(values[i] * scale);
      std::memcpy(to + sizeof unit + i * sizeof code, &code, sizeof code);
      values[i] -= decode(code) * unit;
    }
  }

  static void add(const std::byte* from, std::span<float> sums) {
    float unit = 0;
    std::memcpy(&unit, from, sizeof unit);
    for (size_t i = 0; i < sums.size(); ++i) {
      Code code = 0;
      std::memcpy(&code, from + sizeof unit + i * sizeof code, sizeof code);
      sums[i] += decode(code) * unit;
    }
  }
};

}  // namespace

Index compressed_bytes(Wire type, Index values) {
  return Index{sizeof(float)} + values * (type == Wire::fp8 ? 1 : 2);
}

void compress_gradients(Wire type, std::span<float> values, std::byte* to) {
  type == Wire::fp8 ? SmallFloat<uint8_t>::encode(values, to)
                    : SmallFloat<uint16_t>::encode(values, to);
}

void add_decompressed(Wire type, const std::byte* from, std::span<float> sums) {
  type == Wire::fp8 ? SmallFloat<uint8_t>::add(from, sums) : SmallFloat<uint16_t>::add(from, sums);
}

}  // namespace tilewise
