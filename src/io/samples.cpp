#include "io/samples.hpp"

#include <bit>
#include <cstring>
#include <utility>

#include "core/fail.hpp"
#include "core/job.hpp"

namespace tilewise {
namespace {

using Kind = StoredType::Kind;

template <class From, class To>
void convert(bool swapped, const std::byte* from, std::byte* to, Index to_stride, Index count,
             std::string_view file) {
  for (Index i = 0; i < count; ++i) {
    std::array<std::byte, sizeof(From)> bytes{};
    std::memcpy(bytes.data(), from + i * sizeof(From), sizeof(From));
    if (swapped) std::ranges::reverse(bytes);
    const auto value = std::bit_cast<From>(bytes);
    if constexpr (std::is_integral_v<From>) {
      if (!std::in_range<To>(value)) {
        throw ValueTooLarge(
            text("{}: the value {} does not fit in int32; save the data as float32", file, value));
      }
    }
    const auto result = static_cast<To>(+value);
    std::memcpy(to + i * to_stride, &result, sizeof(To));
  }
}

struct Conversion {
  Kind kind;
  Index bytes;
  DType dtype;
  void (*run)(bool, const std::byte*, std::byte*, Index, Index, std::string_view);
};

constexpr Conversion kConversions[] = {
    {Kind::unsigned_integer, 1, DType::u8, convert<uint8_t, uint8_t>},
    {Kind::unsigned_integer, 2, DType::u16, convert<uint16_t, uint16_t>},
    {Kind::unsigned_integer, 4, DType::i32, convert<uint32_t, int32_t>},
    {Kind::unsigned_integer, 8, DType::i32, convert<uint64_t, int32_t>},
    {Kind::signed_integer, 1, DType::i16, convert<int8_t, int16_t>},
    {Kind::signed_integer, 2, DType::i16, convert<int16_t, int16_t>},
    {Kind::signed_integer, 4, DType::i32, convert<int32_t, int32_t>},
    {Kind::signed_integer, 8, DType::i32, convert<int64_t, int32_t>},
    {Kind::floating, 2, DType::f32, convert<_Float16, float>},
    {Kind::floating, 4, DType::f32, convert<float, float>},
    {Kind::floating, 8, DType::f32, convert<double, float>},
};

const Conversion* conversion_of(const StoredType& type) {
  for (const Conversion& conversion : kConversions) {
    if (conversion.kind == type.kind && conversion.bytes == type.bytes) return &conversion;
  }
  return nullptr;
}

}  // namespace

std::optional<DType> StoredType::dtype() const {
  const Conversion* conversion = conversion_of(*this);
  return conversion != nullptr ? std::optional(conversion->dtype) : std::nullopt;
}

bool StoredType::is_native() const {
  const bool changes_sign = kind == Kind::unsigned_integer && dtype() == DType::i32;
  return size_of(*dtype()) == bytes && !changes_sign && (!swapped || bytes == 1);
}

void warn_of_rounding(Job& job, const StoredType& type, std::string_view file) {
  if (type.kind == Kind::floating && type.bytes > size_of(DType::f32)) {
    job.warn(text("{}: its float64 values are rounded to float32", file));
  }
}

void convert_samples(const StoredType& type, const std::byte* from, std::byte* to, Index to_stride,
                     Index count, std::string_view file) {
  conversion_of(type)->run(type.swapped, from, to, to_stride, count, file);
}

}  // namespace tilewise
