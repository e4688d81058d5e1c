#include "io/samples.hpp"

#include <bit>
#include <cstring>
#include <utility>

#include "backend/strided_copy.hpp"
#include "io/damage.hpp"

namespace tilewise {
namespace {

using Kind = StoredType::Kind;
using InRun = Run<const std::byte>;
using OutRun = Run<std::byte>;

template <class T>
T load(const std::byte* from, bool swapped) {
  std::array<std::byte, sizeof(T)> bytes{};
  std::memcpy(bytes.data(), from, sizeof(T));
  if (swapped) std::ranges::reverse(bytes);
  return std::bit_cast<T>(bytes);
}

template <class From, class To>
void convert(const StoredType& type, InRun from, OutRun to, Index count, std::string_view file) {
  const auto each = [=, swapped = type.swapped](auto change) {
    for (Index i = 0; i < count; ++i) {
      const auto result = change(load<From>(from.first + i * from.stride, swapped));
      std::memcpy(to.first + i * to.stride, &result, sizeof(result));
    }
  };
  if (type.is_scaled()) {
    return each([&](From value) {
      return static_cast<float>(static_cast<double>(value) * type.slope + type.intercept);
    });
  }
  each([&](From value) {
    if constexpr (std::is_integral_v<From>) {
      if (!std::in_range<To>(value)) {
        throw Unreadable(text("{}: the value {} does not fit in int32; save the data as float32",
                              file, std::to_string(value)));
      }
    }
    return static_cast<To>(+value);
  });
}

struct Conversion {
  Kind kind;
  Index bytes;
  DType dtype;
  void (*run)(const StoredType&, InRun, OutRun, Index, std::string_view);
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
constexpr std::string_view kNumpyKinds = "uif";

const Conversion* conversion_of(const StoredType& type) {
  for (const Conversion& conversion : kConversions) {
    if (conversion.kind == type.kind && conversion.bytes == type.bytes) return &conversion;
  }
  return nullptr;
}

}  // namespace

StoredType StoredType::of(DType dtype) {
  return {static_cast<Kind>(kNumpyKinds.find(name_of(dtype).front())), size_of(dtype)};
}

std::optional<StoredType> StoredType::from_numpy(std::string_view name) {
  const size_t kind =
      name.size() == 3 ? kNumpyKinds.find(name[1] == 'b' ? 'u' : name[1]) : std::string::npos;
  if (kind == std::string::npos) return std::nullopt;
  const StoredType type = {static_cast<Kind>(kind), name[2] - '0', name[0] == '>'};
  return type.dtype() ? std::optional(type) : std::nullopt;
}

std::string StoredType::numpy_name() const {
  const char order = bytes == 1 ? '|' : swapped ? '>' : '<';
  return text("{}{}{}", order, kNumpyKinds[static_cast<int>(kind)], bytes);
}

std::optional<DType> StoredType::dtype() const {
  const Conversion* conversion = conversion_of(*this);
  if (conversion == nullptr) return std::nullopt;
  return is_scaled() ? DType::f32 : conversion->dtype;
}

bool StoredType::is_native() const {
  const bool changes_sign = kind == Kind::unsigned_integer && dtype() == DType::i32;
  return size_of(*dtype()) == bytes && !changes_sign && (!swapped || bytes == 1) && !is_scaled();
}

void warn_of_rounding(Job& job, const StoredType& type, std::string_view file) {
  if (type.kind == Kind::floating && type.bytes > size_of(DType::f32)) {
    job.warn(text("{}: its float64 values are rounded to float32", file));
  }
}

void convert_samples(const StoredType& type, InRun from, OutRun to, Index count,
                     std::string_view file) {
  conversion_of(type)->run(type, from, to, count, file);
}

void convert_stored(const StoredPixels& from, const View& to, std::string_view file) {
  const Index sample = size_of(to.dtype);
  const bool interleaved = to.channels == 1 || from.channel_stride == from.type.bytes;
  if (from.type.is_native()) {
    const int together = interleaved ? to.channels : 1;
    for (int c = 0; c < to.channels; c += together) {
      View same = to.channel_range(c, together);
      same.data = const_cast<std::byte*>(from.first) + c * from.channel_stride;
      same.stride = from.stride;
      cpu::strided_copy(same, to.channel_range(c, together));
    }
    return;
  }
  for_each_row(to.box, [&](Index z, Index y) {
    const std::byte* row = from.first + (z - to.box[kZ].begin) * from.stride[kZ] +
                           (y - to.box[kY].begin) * from.stride[kY];
    for (int c = 0; c < to.channels; ++c) {
      convert_samples(from.type, {row + c * from.channel_stride, from.stride[kX]},
                      {to.row(z, y) + c * sample, to.stride[kX]}, to.width(), file);
    }
  });
}

}  // namespace tilewise
