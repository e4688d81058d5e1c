#include "graph/onnx/tensors.hpp"

#include <onnx/onnx_pb.h>

#include <bit>
#include <charconv>
#include <cstring>

#include "core/fail.hpp"
#include "core/file.hpp"

namespace tilewise {
namespace {

namespace fs = std::filesystem;
using Proto = onnx::TensorProto;

[[noreturn]] void fail_as_damaged(const Proto& tensor, const fs::path& model) {
  fail(Fault::input,
       "{}: tensor '{}' is damaged: its shape and its data disagree; export the model again",
       model.string(), tensor.name());
}

// A cache of downloads links both the model and its data to files in one other folder.
bool lies_with(const fs::path& data, const fs::path& model) {
  std::error_code ignored;
  const std::string place = fs::weakly_canonical(data, ignored).string();
  return std::ranges::any_of(
      std::array{fs::weakly_canonical(fs::absolute(model).parent_path(), ignored),
                 fs::weakly_canonical(fs::absolute(model), ignored).parent_path()},
      [&](const fs::path& folder) { return place.starts_with((folder / "").string()); });
}

template <class T>
std::vector<T> read_external(const Proto& tensor, double count, const fs::path& model) {
  Index offset = 0;
  for (const auto& entry : tensor.external_data()) {
    const std::string& value = entry.value();
    if (entry.key() == "offset") std::from_chars(value.data(), value.data() + value.size(), offset);
  }
  const File file = File::open(external_file(tensor, model));
  if (offset < 0 || count * sizeof(T) > static_cast<double>(file.size() - offset)) {
    fail(Fault::input, "{}: the file is truncated, and lacks tensor '{}'; copy it again",
         file.name(), tensor.name());
  }
  std::vector<T> values(static_cast<size_t>(count));
  file.read(offset, std::as_writable_bytes(std::span(values)));
  return values;
}

// From another file, from its raw bytes, or from the list for its type.
template <class T, class List>
std::vector<T> take_values(Proto& tensor, const List& list, const fs::path& model) {
  double count = 1;
  for (const Index side : tensor.dims()) count *= side < 0 ? NAN : static_cast<double>(side);
  if (std::isnan(count)) fail_as_damaged(tensor, model);
  if (tensor.data_location() == Proto::EXTERNAL) return read_external<T>(tensor, count, model);
  std::vector<T> values(list.begin(), list.end());
  if (tensor.has_raw_data()) {
    const std::unique_ptr<std::string> raw(tensor.release_raw_data());
    values.resize(raw->size() / sizeof(T));
    if (!values.empty()) std::memcpy(values.data(), raw->data(), values.size() * sizeof(T));
  }
  if (count != static_cast<double>(values.size())) fail_as_damaged(tensor, model);
  return values;
}

}  // namespace

fs::path external_file(const Proto& tensor, const fs::path& model) {
  fs::path path;
  for (const auto& entry : tensor.external_data()) {
    if (entry.key() != "location") continue;
    const fs::path location = entry.value();
    path = fs::absolute(model).parent_path() / location;
    if (location.is_absolute() || !lies_with(path, model)) {
      fail(Fault::input,
           "{}: tensor '{}' is stored outside the model's folder, in {}; save the model again",
           model.string(), tensor.name(), location.string());
    }
  }
  return path;
}

Constant take_constant(Proto& tensor, const fs::path& model) {
  const std::vector<Index> shape(tensor.dims().begin(), tensor.dims().end());
  const auto floats = [&]<class T>(T, const auto& list, auto convert) {
    const std::vector<T> values = take_values<T>(tensor, list, model);
    std::vector<float> converted(values.size());
    std::ranges::transform(values, converted.begin(), convert);
    return Constant::of_floats(shape, std::move(converted));
  };
  const auto integers = [&]<class T>(T, const auto& list) {
    Constant constant{.shape = shape, .integral = true, .stored_type = tensor.data_type()};
    for (const T value : take_values<T>(tensor, list, model))
      constant.numbers.push_back({static_cast<double>(value)});
    return constant;
  };
  switch (tensor.data_type()) {
    case Proto::FLOAT:
      return Constant::of_floats(shape, take_values<float>(tensor, tensor.float_data(), model));
    case Proto::DOUBLE:
      return floats(double{}, tensor.double_data(), [](double v) { return static_cast<float>(v); });
    case Proto::FLOAT16:
      return floats(uint16_t{}, tensor.int32_data(),
                    [](uint16_t bits) { return float{std::bit_cast<_Float16>(bits)}; });
    case Proto::BFLOAT16:
      return floats(uint16_t{}, tensor.int32_data(),
                    [](uint32_t bits) { return std::bit_cast<float>(bits << 16); });
    case Proto::INT64: return integers(int64_t{}, tensor.int64_data());
    case Proto::INT32: return integers(int32_t{}, tensor.int32_data());
    case Proto::BOOL: return integers(uint8_t{}, tensor.int32_data());
    default:
      throw Unsupported(text("{}: tensor '{}' has the type {}, which is not supported",
                             model.string(), tensor.name(),
                             Proto::DataType_Name(tensor.data_type())));
  }
}

}  // namespace tilewise
