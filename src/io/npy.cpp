#include "io/npy.hpp"

#include <bit>
#include <charconv>

#include "core/axes.hpp"
#include "core/fail.hpp"
#include "core/job.hpp"
#include "io/output_file.hpp"
#include "io/raw_array.hpp"

namespace tilewise {
namespace {

static_assert(std::endian::native == std::endian::little);

constexpr Index kLongestHeader = 64 * kKiB;

struct Header {
  std::string type;  // Such as "<f4".
  bool fortran_order = false;
  std::vector<Index> shape;
  Index data_offset = 0;
};

[[noreturn]] void fail_as_damaged(const File& file) {
  fail(Fault::input, "{}: the .npy header is damaged; save the array again with numpy.save",
       file.name());
}

// What follows `'key':` in the header's Python dictionary.
std::string_view value_of(std::string_view dictionary, std::string_view key, const File& file) {
  const size_t start = dictionary.find_first_not_of("'\": ", dictionary.find(key) + key.size());
  if (dictionary.find(key) == std::string::npos || start == std::string::npos)
    fail_as_damaged(file);
  return dictionary.substr(start);
}

std::vector<Index> parse_shape(std::string_view tuple, const File& file) {
  if (!tuple.starts_with('(') || tuple.find(')') == std::string::npos) fail_as_damaged(file);
  std::vector<Index> shape;
  for (size_t at = 1; tuple[at = tuple.find_first_not_of(" ,L", at)] != ')';) {
    const auto [end, error] =
        std::from_chars(&tuple[at], tuple.data() + tuple.size(), shape.emplace_back());
    if (error != std::errc{} || shape.back() < 0) fail_as_damaged(file);
    at = end - tuple.data();
  }
  return shape;
}

Header read_header(const File& file) {
  std::array<uint8_t, 8> start{};  // The signature, and the major and minor version.
  file.read(0, std::as_writable_bytes(std::span(start)));
  const Index length_bytes = start[6] == 1 ? 2 : 4;
  Index length = 0;
  file.read(start.size(), bytes_at(&length, length_bytes));
  if (start[6] < 1 || start[6] > 3 || length > kLongestHeader) fail_as_damaged(file);
  std::string dictionary(length, '\0');
  file.read(start.size() + length_bytes, bytes_at(dictionary.data(), length));

  const std::string_view type = value_of(dictionary, "descr", file);
  return {std::string(type.substr(0, type.find_first_of("'\""))),
          value_of(dictionary, "fortran_order", file).starts_with("True"),
          parse_shape(value_of(dictionary, "shape", file), file),
          std::ssize(start) + length_bytes + length};
}

StoredType stored_type(const std::string& name, const File& file) {
  using Kind = StoredType::Kind;
  if (name.size() == 3 && std::string_view("buif").find(name[1]) != std::string::npos) {
    const Kind kind = name[1] == 'f'   ? Kind::floating
                      : name[1] == 'i' ? Kind::signed_integer
                                       : Kind::unsigned_integer;
    const StoredType type = {kind, name[2] - '0', name[0] == '>'};
    if (type.dtype()) return type;
  }
  fail(Fault::input, "{}: the type '{}' is not supported; save integers or floats", file.name(),
       name);
}

class NpySink final : public Sink {
 public:
  NpySink(const ArrayInfo& info, const File& file)
      : info_(info), file_(file), header_(header_for(info)) {}

  // Every row of a tile is a system call, so tiles are wide.
  Layout layout() const override {
    constexpr Index kRowBytes = 8 * kKiB;
    constexpr Index kRows = 128;
    const Index depth = std::min<Index>(info_.extent[kZ], 4);
    return {.tile = {depth, std::min(kRows / depth, info_.extent[kY]),
                     std::min(ceil_div(kRowBytes, info_.pixel_bytes()), info_.extent[kX])}};
  }

  void start() override {
    require_space(file_, std::ssize(header_) + info_.box().volume() * info_.pixel_bytes());
    file_.write(0, std::as_bytes(std::span(header_)));
  }

  void write(const View& pixels) override {
    const Extent& extent = info_.extent;
    const bool rows_adjoin =
        pixels.width() == extent[kX] && pixels.stride[kY] == pixels.row_bytes();
    const Index rows = rows_adjoin ? pixels.box[kY].size() : 1;
    for_each_row(pixels.box, [&](Index z, Index y) {
      if ((y - pixels.box[kY].begin) % rows != 0) return;
      const Index first = (z * extent[kY] + y) * extent[kX] + pixels.box[kX].begin;
      file_.write(std::ssize(header_) + first * info_.pixel_bytes(),
                  bytes_at(pixels.row(z, y), rows * pixels.row_bytes()));
    });
  }

 private:
  static std::string header_for(const ArrayInfo& info) {
    constexpr Index kPrefix = 10;
    constexpr Index kAlignment = 64;
    const std::string dictionary =
        text("{'descr': '{}{}{}', 'fortran_order': False, 'shape': ({},), }",
             info.dtype == DType::u8 ? '|' : '<', name_of(info.dtype).front(), size_of(info.dtype),
             join(info.shape(), ", "));
    const Index length = round_up(kPrefix + std::ssize(dictionary) + 1, kAlignment) - kPrefix;
    return std::string("\x93NUMPY\1") + '\0' + static_cast<char>(length % 256) +
           static_cast<char>(length / 256) + dictionary +
           std::string(length - 1 - dictionary.size(), ' ') + '\n';
  }

  const ArrayInfo& info_;
  const File& file_;
  std::string header_;
};

}  // namespace

Source open_npy(const SharedFile& file, const OpenOptions& options) {
  const Header header = read_header(*file);
  const Axes axes(options.axes, header.shape, file->name());
  RawLayout layout{stored_type(header.type, *file), header.data_offset};
  ArrayInfo info = axes.describe(*layout.type.dtype());

  std::vector<Index> strides(header.shape.size());
  Index stride = layout.type.bytes;
  for (size_t i = 0; i < strides.size(); ++i) {
    const size_t side = header.fortran_order ? i : strides.size() - 1 - i;
    strides[side] = stride;
    stride *= header.shape[side];
  }
  for (const int a : kAxes) layout.stride[a] = axes.of(kAxisNames[a], strides, 0);
  layout.channel_stride = axes.of('c', strides, 0);
  if (file->size() < header.data_offset + stride) {
    fail(Fault::input, "{}: the file is truncated: it has {} of its {} bytes; copy it again",
         file->name(), file->size(), header.data_offset + stride);
  }
  return {"npy", {{raw_array(file, std::move(info), layout)}}};
}

std::unique_ptr<Sink> make_npy_sink(Job& /*job*/, const ArrayInfo& info, const File& file,
                                    const SaveOptions& /*options*/) {
  return std::make_unique<NpySink>(info, file);
}

}  // namespace tilewise
