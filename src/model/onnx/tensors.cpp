#include "model/onnx/tensors.hpp"

#include <sys/stat.h>

#include <bit>
#include <charconv>
#include <cstring>

#include "base/bytes.hpp"
#include "base/dtype.hpp"
#include "base/error.hpp"
#include "model/onnx/any_tensor.hpp"
#include "model/onnx/parse.hpp"
#include "model/onnx/wire.hpp"

namespace tilewise {

class WeightFile {
 public:
  WeightFile(File file, bool stays_open)
      : file_(std::move(file)),
        held_(stays_open ? file_.descriptor() : nullptr),
        version_(version()) {}

  const File& file() const { return file_; }

  void check_unchanged() const {
    if (version() != version_) fail_as_changed(file_.name());
  }

 private:
  std::array<Index, 3> version() const {
    struct stat status{};
    if (fstat(*file_.descriptor(), &status) != 0) fail_with_errno(file_.name(), "examine it");
    return {status.st_size, status.st_mtim.tv_sec, status.st_mtim.tv_nsec};
  }

  File file_;
  File::Descriptor held_;
  std::array<Index, 3> version_;
};

namespace {

namespace fs = std::filesystem;
using Proto = onnx::TensorProto;

[[noreturn]] void fail_as_damaged(std::string_view tensor, std::string_view model) {
  throw InputError(model, "tensor '{}' is damaged: its shape and its data disagree", tensor)
      .with_hint("export the model again");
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

// The values of a tensor, as they lie in a file.
template <class T>
struct StoredValues {
  using Take = std::function<void(std::span<const T>)>;
  static constexpr Index kChunk = 64 * kKiB / sizeof(T);

  void scan(const Take& take) const {
    source->check_unchanged();
    Index left = count;
    const Take counted = [&](std::span<const T> some) {
      left -= std::ssize(some);
      if (left >= 0) take(some);
    };
    field == 0 ? scan_bytes(bytes, counted) : scan_message(counted);
    source->check_unchanged();
    if (left != 0) fail_as_damaged(name, source->file().name());
  }

  void scan_bytes(Interval part, const Take& take) const {
    constexpr Index kSize = sizeof(T);
    std::vector<T> chunk;
    for (; part.size() >= kSize; part.begin += std::ssize(chunk) * kSize) {
      chunk.resize(std::min(kChunk, part.size() / kSize));
      source->file().read(part.begin, std::as_writable_bytes(std::span(chunk)));
      take(chunk);
    }
  }

  // A list may come in parts, each packed or of one number.
  void scan_message(const Take& take) const {
    std::vector<T> chunk;
    const auto flush = [&] {
      take(chunk);
      chunk.clear();
    };
    const auto add = [&](std::uint64_t bits) {
      std::memcpy(&chunk.emplace_back(), &bits, sizeof(T));
      if (std::ssize(chunk) == kChunk) flush();
    };
    for (WireReader message(source->file(), bytes); !message.at_end();) {
      const WireReader::Field part = message.field();
      if (part.number != field) continue;
      if (!part.content) {
        add(part.value);
      } else if (std::is_floating_point_v<T> || field == Proto::kRawDataFieldNumber) {
        flush();
        scan_bytes(*part.content, take);
      } else {
        for (WireReader list(source->file(), *part.content); !list.at_end();) add(list.varint());
      }
    }
    flush();
  }

  std::shared_ptr<const WeightFile> source;
  std::string name;
  Index count = 0;
  Interval bytes;  // Of the tensor's message, or of the bare values.
  int field = 0;   // That of the message which has the values. 0 if they are bare.
};

template <class T, class Convert>
Weights streamed_from(const StoredValues<T>& stored, const Convert& convert) {
  return Weights::streamed(stored.count, [=](const Weights::Consumer& take) {
    if constexpr (std::is_same_v<T, float>) {
      stored.scan(take);
    } else {
      std::vector<float> floats;
      stored.scan([&](std::span<const T> some) {
        floats.resize(some.size());
        std::ranges::transform(some, floats.begin(), convert);
        take(floats);
      });
    }
  });
}

// Every float16, by its bits. Without F16C, each conversion would be a call into a library.
const auto& widened_halves() {
  static const auto table = [] {
    std::array<float, UINT16_MAX + 1> all;
    for (size_t bits = 0; bits < all.size(); ++bits)
      all[bits] = float{std::bit_cast<_Float16>(static_cast<uint16_t>(bits))};
    return all;
  }();
  return table;
}

// From its raw bytes, or from the list for its type.
template <class T, class List>
std::vector<T> values_in_message(const Proto& tensor, const List& list) {
  if (!tensor.has_raw_data()) return std::vector<T>(list.begin(), list.end());
  std::vector<T> values(tensor.raw_data().size() / sizeof(T));
  if (!values.empty())
    std::memcpy(values.data(), tensor.raw_data().data(), values.size() * sizeof(T));
  return values;
}

}  // namespace

TensorReader::TensorReader(const File& model)
    : name_(model.name()), model_(std::make_shared<WeightFile>(model, true)) {}

std::shared_ptr<const WeightFile> TensorReader::external(const Proto& tensor) {
  constexpr size_t kMostKeptOpen = 32;  // A model may have a file for each tensor.
  const fs::path path = external_file(tensor, name_);
  std::shared_ptr<const WeightFile>& file = others_[path];
  if (!file) file = std::make_shared<WeightFile>(File::open(path), others_.size() <= kMostKeptOpen);
  return file;
}

template <class T, class List, class Convert>
Constant TensorReader::read_as(const Proto& tensor, const List& list, int list_field,
                               const Convert& convert) {
  // More integers than this are no sizes, and so are kept as floats are.
  constexpr Index kMostNumbers = 4096;
  const double count = values_in(tensor);
  if (std::isnan(count)) fail_as_damaged(tensor.name(), name_);
  Constant constant = {.shape = {tensor.dims().begin(), tensor.dims().end()},
                       .integral = !is_floating(tensor.data_type())};
  if (constant.integral) constant.stored_type = tensor.data_type();
  StoredValues<T> stored = {.name = tensor.name(), .count = saturate<int32_t>(count)};
  if (tensor.data_location() == Proto::EXTERNAL) {
    stored.source = external(tensor);
    const File& file = stored.source->file();
    const Index offset = external_number(tensor, "offset");
    if (offset < 0 || count * sizeof(T) > static_cast<double>(file.size() - offset)) {
      throw InputError(file.name(), "the file is truncated, and lacks tensor '{}'", tensor.name())
          .with_hint("copy it again");
    }
    stored.count = static_cast<Index>(count);
    stored.bytes = {offset, offset + stored.count * Index{sizeof(T)}};
  } else if (const std::optional<Interval> message = skipped_message(tensor)) {
    if (count > static_cast<double>(message->size())) fail_as_damaged(tensor.name(), name_);
    stored.source = model_;
    stored.bytes = *message;
    stored.field = tensor.has_raw_data() ? Proto::kRawDataFieldNumber : list_field;
  }
  if (stored.source && (!constant.integral || stored.count > kMostNumbers)) {
    constant.floats = streamed_from(stored, convert);
    return constant;
  }
  std::vector<T> values = values_in_message<T>(tensor, list);
  if (stored.source) {
    values.clear();
    stored.scan(
        [&](std::span<const T> some) { std::ranges::copy(some, std::back_inserter(values)); });
  }
  if (count != static_cast<double>(values.size())) fail_as_damaged(tensor.name(), name_);
  if (constant.integral) {
    for (const T value : values) constant.numbers.push_back({static_cast<double>(value)});
    return constant;
  }
  std::vector<float> floats(values.size());
  std::ranges::transform(values, floats.begin(), convert);
  constant.floats = std::move(floats);
  return constant;
}

Constant TensorReader::read(const Proto& tensor) {
  constexpr int kInt32s = Proto::kInt32DataFieldNumber;
  const auto rounded = [](auto value) { return static_cast<float>(value); };
  const auto exact = [model = name_, name = tensor.name()](auto value) {
    if (static_cast<double>(static_cast<float>(value)) != static_cast<double>(value))
      throw Unsupported(model, "tensor '{}' is a long list of integers that float32 cannot hold",
                        name);
    return static_cast<float>(value);
  };
  switch (tensor.data_type()) {
    case Proto::FLOAT:
      return read_as<float>(tensor, tensor.float_data(), Proto::kFloatDataFieldNumber, rounded);
    case Proto::DOUBLE:
      return read_as<double>(tensor, tensor.double_data(), Proto::kDoubleDataFieldNumber, rounded);
    case Proto::FLOAT16:
      return read_as<uint16_t>(
          tensor, tensor.int32_data(), kInt32s,
          [table = widened_halves().data()](uint16_t bits) { return table[bits]; });
    case Proto::BFLOAT16:
      return read_as<uint16_t>(tensor, tensor.int32_data(), kInt32s,
                               [](uint32_t bits) { return std::bit_cast<float>(bits << 16); });
    case Proto::INT64:
      return read_as<int64_t>(tensor, tensor.int64_data(), Proto::kInt64DataFieldNumber, exact);
    case Proto::INT32: return read_as<int32_t>(tensor, tensor.int32_data(), kInt32s, exact);
    case Proto::INT8: return read_as<int8_t>(tensor, tensor.int32_data(), kInt32s, rounded);
    case Proto::UINT8:
    case Proto::BOOL: return read_as<uint8_t>(tensor, tensor.int32_data(), kInt32s, rounded);
    default:
      throw Unsupported(name_, "tensor '{}' has the type {}, which is not supported", tensor.name(),
                        Proto::DataType_Name(tensor.data_type()));
  }
}

fs::path external_file(const Proto& tensor, const fs::path& model) {
  fs::path path;
  for (const auto& entry : tensor.external_data()) {
    if (entry.key() != "location") continue;
    const fs::path location = entry.value();
    path = fs::absolute(model).parent_path() / location;
    if (location.is_absolute() || !lies_with(path, model)) {
      throw InputError(model.string(), "tensor '{}' is stored outside the model's folder, in {}",
                       tensor.name(), location.string())
          .with_hint("save the model again");
    }
  }
  return path;
}

Index external_number(const Proto& tensor, std::string_view key) {
  Index number = 0;
  for (const auto& entry : tensor.external_data()) {
    const std::string& value = entry.value();
    if (entry.key() == key) std::from_chars(value.data(), value.data() + value.size(), number);
  }
  return number;
}

double values_in(const Proto& tensor) {
  double count = 1;
  for (const Index side : tensor.dims()) count *= side < 0 ? NAN : static_cast<double>(side);
  return count;
}

void fail_as_changed(std::string_view model) {
  throw InputError(model, "the file has changed since the model was loaded")
      .with_hint("load it again");
}

}  // namespace tilewise
