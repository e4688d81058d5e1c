#include "model/onnx/batch_axis/value.hpp"

#include <onnx/onnx_pb.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/parse.hpp"
#include "model/onnx/tensors.hpp"
#include "platform/file.hpp"

namespace tilewise::batch_axis {
namespace {

// Nothing if the data and the count disagree, or are in a file and there is no `model` to find it
// by.
template <class T, class List>
std::vector<T> stored_values(const onnx::TensorProto& tensor, const List& list, Index count,
                             const std::filesystem::path& model) {
  std::vector<T> values(count);
  const std::span<std::byte> bytes = std::as_writable_bytes(std::span(values));
  if (tensor.data_location() == onnx::TensorProto::EXTERNAL) {
    if (model.empty()) return {};
    Index offset = 0;
    for (const auto& entry : tensor.external_data()) {
      if (entry.key() == "offset") offset = parse_number<Index>(entry.value());
    }
    File::open(external_file(tensor, model)).read(offset, bytes);
  } else if (tensor.has_raw_data()) {
    if (tensor.raw_data().size() != bytes.size()) return {};
    std::ranges::copy(std::as_bytes(std::span(tensor.raw_data())), bytes.begin());
  } else {
    if (list.size() != count) return {};
    std::ranges::copy(list, values.begin());
  }
  return values;
}

std::optional<Index> count_up_to(Index most, const Sizes& shape) {
  Index count = 1;
  for (const Size& side : shape) {
    if (!side.is_known() || side.factor < 0 || side.factor > most) return std::nullopt;
    count *= side.factor;
    if (count > most) return std::nullopt;
  }
  return count;
}

std::optional<Value::Indices> as_offsets(std::span<const int64_t> numbers) {
  if (numbers.empty()) return std::nullopt;
  const auto [least, most] = std::ranges::minmax(numbers);
  if (least < 0 || most >= INT32_MAX) return std::nullopt;
  return Value::Indices{{0}, {most + 1}};
}

}  // namespace

bool Value::has_batch_axis() const { return std::ranges::any_of(shape, &Size::has_batch); }

std::optional<Index> Value::small_count() const {
  constexpr Index kMostNumbers = 32;
  return count_up_to(kMostNumbers, shape);
}

Value Symbols::with_numbers(Value value) {
  if (!value.numbers && value.is_shared())
    fill_numbers(value, [&](const Coordinates&) { return fresh(); });
  return value;
}

Size Symbols::of_real(double number) {
  constexpr double kLargestExact = 0x1p24;  // In float32.
  const bool is_whole = std::abs(number) <= kLargestExact && number == std::floor(number);
  return is_whole ? Size{static_cast<Index>(number)} : fresh();
}

Value Symbols::constant(const onnx::TensorProto& tensor, const std::filesystem::path& model) {
  constexpr Index kMostOffsets = 1 << 16;
  using Proto = onnx::TensorProto;
  const int type = tensor.data_type();
  Value value = {.is_integer = type == Proto::INT64 || type == Proto::INT32};
  for (const Index side : tensor.dims()) value.shape.push_back({side});
  if (const auto all = count_up_to(kMostOffsets, value.shape); all && type == Proto::INT64)
    value.indices = as_offsets(stored_values<int64_t>(tensor, tensor.int64_data(), *all, model));
  const std::optional<Index> count = value.small_count();
  if (!count) return value;
  Sizes numbers;
  const auto take = [&]<class T>(T, const auto& list) {
    for (const T number : stored_values<T>(tensor, list, *count, model))
      numbers.push_back(std::is_integral_v<T> ? Size{static_cast<Index>(number)}
                                              : of_real(static_cast<double>(number)));
  };
  if (type == Proto::INT64) take(int64_t{}, tensor.int64_data());
  if (type == Proto::INT32) take(int32_t{}, tensor.int32_data());
  if (type == Proto::BOOL) take(uint8_t{}, tensor.int32_data());
  if (type == Proto::FLOAT) take(float{}, tensor.float_data());
  if (std::ssize(numbers) == *count) value.numbers = std::move(numbers);
  return with_numbers(std::move(value));
}

const Size& number_at(const Value& value, const Coordinates& place) {
  Index offset = 0;
  for (Index axis = 0; axis < value.rank(); ++axis) {
    const Index side = value.shape[axis].factor;
    offset = offset * side + (side == 1 ? 0 : place.at(place.size() - value.rank() + axis));
  }
  return value.numbers.value().at(offset);
}

void fill_numbers(Value& value, const std::function<Size(Coordinates)>& element) {
  const std::optional<Index> count = value.small_count();
  if (!count) return;
  Sizes numbers;
  for (Index i = 0; i < *count; ++i) {
    Coordinates place(value.rank());
    for (Index axis = value.rank() - 1, rest = i; axis >= 0; --axis) {
      place[axis] = rest % value.shape[axis].factor;
      rest /= value.shape[axis].factor;
    }
    numbers.push_back(element(std::move(place)));
  }
  value.numbers = std::move(numbers);
}

bool Size::operator==(const Size& other) const {
  return batch != Batch::other && batch == other.batch && factor == other.factor &&
         symbols == other.symbols;
}

Size operator*(const Size& a, const Size& b) {
  constexpr size_t kMostSymbols = 64;
  if (a.has_batch() && b.has_batch()) return Size::opaque();
  Size result = {.batch = std::max(a.batch, b.batch)};
  require(!__builtin_mul_overflow(a.factor, b.factor, &result.factor));
  require(a.symbols.size() + b.symbols.size() <= kMostSymbols);
  std::ranges::merge(a.symbols, b.symbols, std::back_inserter(result.symbols));
  return result;
}

Size product(std::span<const Size> sizes) {
  return std::accumulate(sizes.begin(), sizes.end(), Size{1}, std::multiplies());
}

std::optional<Size> exact_quotient(const Size& a, const Size& b) {
  if (a.batch == Size::Batch::other || b.batch > a.batch || b.factor <= 0 ||
      a.factor % b.factor != 0 || !std::ranges::includes(a.symbols, b.symbols))
    return std::nullopt;
  Size result = {a.factor / b.factor, b.has_batch() ? Size::Batch::none : a.batch};
  std::ranges::set_difference(a.symbols, b.symbols, std::back_inserter(result.symbols));
  return result;
}

}  // namespace tilewise::batch_axis
