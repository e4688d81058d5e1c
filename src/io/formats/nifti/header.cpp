#include "io/formats/nifti/header.hpp"

#include <cstring>
#include <utility>

#include "base/units.hpp"
#include "platform/file.hpp"

namespace tilewise::nifti {
namespace {

using namespace std::string_view_literals;

constexpr int kShift = Affine::kShift;
constexpr Index kShortest = 348;
constexpr Index kMagicOf1 = 344;
constexpr Index kMagicOf2 = 4;
// Micrometres and seconds for each unit code. The field xyzt_units holds both codes.
constexpr std::array kLengthUnits = {0.0, 1e6, 1e3, 1.0, 0.0, 0.0, 0.0, 0.0};
constexpr std::array kTimeUnits = {0.0, 1.0, 1e-3, 1e-6, 0.0, 0.0, 0.0, 0.0};
constexpr int kTimeUnitShift = 3;
constexpr double kMillimetre = 1e3;
constexpr int kAligned = 2;
constexpr int kLabelIntent = 1002;
constexpr int kNeuroNamesIntent = 1003;
constexpr int kVectorIntent = 1007;
constexpr int kFirstCiftiIntent = 3000;
constexpr int kLastCiftiIntent = 3099;

struct Type {
  int code;
  DType dtype;
  int components = 1;
};

constexpr Type kTypes[] = {{2, DType::u8},     {4, DType::i16},     {8, DType::i32},
                           {16, DType::f32},   {64, DType::f64},    {256, DType::i8},
                           {512, DType::u16},  {768, DType::u32},   {1024, DType::i64},
                           {1280, DType::u64}, {128, DType::u8, 3}, {2304, DType::u8, 4}};

// Calls `visit(values, offset, T{})` for each field, with its place and type in this version.
template <class Self, class Visit>
void for_each_field(Self& header, Visit visit) {
  const auto field = [&](auto& value, Index in_1, auto type_1, Index in_2, auto type_2) {
    const auto values = [&] {
      if constexpr (std::ranges::range<decltype(value)>) {
        return std::span(value.data(), value.size());
      } else {
        return std::span(&value, 1);
      }
    }();
    if (header.version == 1) visit(values, in_1, type_1);
    if (header.version == 2) visit(values, in_2, type_2);
  };
  field(header.dim, 40, int16_t{}, 16, int64_t{});
  field(header.intent_code, 68, int16_t{}, 504, int32_t{});
  field(header.datatype, 70, int16_t{}, 12, int16_t{});
  field(header.bitpix, 72, int16_t{}, 14, int16_t{});
  field(header.pixdim, 76, float{}, 104, double{});
  field(header.vox_offset, 108, float{}, 168, int64_t{});
  field(header.scl, 112, float{}, 176, double{});
  field(header.xyzt_units, 123, uint8_t{}, 500, int32_t{});
  field(header.toffset, 136, float{}, 216, double{});
  field(header.qform_code, 252, int16_t{}, 344, int32_t{});
  field(header.sform_code, 254, int16_t{}, 348, int32_t{});
  field(header.quatern, 256, float{}, 352, double{});
  field(header.srow, 280, float{}, 400, double{});
}

// NIfTI's matrices go x, y, z, and ours z, y, x.
constexpr int from_nifti(int index) { return index == kShift ? kShift : kX - index; }

Affine sform_of(const Header& header) {
  Affine map;
  for (int i = 0; i < std::ssize(header.srow); ++i)
    map.rows[from_nifti(i / 4)][from_nifti(i % 4)] = header.srow[i];
  return map;
}

Affine qform_of(const Header& header) {
  const auto [b, c, d, x, y, z] = header.quatern;
  const double a = std::sqrt(std::max(1 - b * b - c * c - d * d, 0.0));
  const Affine rotation =
      Affine::of_columns({a * a + d * d - b * b - c * c, 2 * (c * d - a * b), 2 * (b * d + a * c)},
                         {2 * (c * d + a * b), a * a + c * c - b * b - d * d, 2 * (b * c - a * d)},
                         {2 * (b * d - a * c), 2 * (b * c + a * d), a * a + b * b - c * c - d * d});
  const auto& size = header.pixdim;
  const double depth = size[3] != 0 ? size[3] : 1;
  return Affine::shifting({z, y, x}).compose(rotation).compose(
      Affine::scaling({size[0] < 0 ? -depth : depth, size[2], size[1]}));
}

// Only a rotation, with or without a reflection, has a qform. Any other map leaves it unset.
void set_qform(Header& header, const Affine& map, double code) {
  const Triple x = normalized(map.column(kX));
  const Triple y = normalized(map.column(kY));
  Triple z = normalized(map.column(kZ));
  const double skew = std::abs(dot(x, y)) + std::abs(dot(y, z)) + std::abs(dot(z, x));
  if (std::isnan(skew) || skew > 1e-4) return;
  header.pixdim[0] = dot(cross(z, y), x) < 0 ? -1 : 1;
  for (double& part : z) part *= header.pixdim[0];
  // This is 4 q q^T for the quaternion q = (a, b, c, d). The row with the largest diagonal is the
  // most precise.
  const std::array<std::array<double, 4>, 4> products = {
      {{1 + x[kX] + y[kY] + z[kZ], y[kZ] - z[kY], z[kX] - x[kZ], x[kY] - y[kX]},
       {y[kZ] - z[kY], 1 + x[kX] - y[kY] - z[kZ], x[kY] + y[kX], z[kX] + x[kZ]},
       {z[kX] - x[kZ], x[kY] + y[kX], 1 - x[kX] + y[kY] - z[kZ], y[kZ] + z[kY]},
       {x[kY] - y[kX], z[kX] + x[kZ], y[kZ] + z[kY], 1 - x[kX] - y[kY] + z[kZ]}}};
  const int best = std::ranges::max({0, 1, 2, 3}, {}, [&](int i) { return products[i][i]; });
  const auto& row = products[best];
  const double factor = (row[0] < 0 ? -0.5 : 0.5) / std::sqrt(row[best]);
  const Triple offset = map.column(kShift);
  header.quatern = {factor * row[1], factor * row[2], factor * row[3],
                    offset[kX],      offset[kY],      offset[kZ]};
  header.qform_code = code;
  for (const int a : kAxes) header.pixdim[1 + from_nifti(a)] = map.column_norm(a);
}

bool is_usable(const Affine& map) {
  const Triple probe = map({1, 1, 1});
  return std::isfinite(probe[kZ] + probe[kY] + probe[kX]) && map.column_norm(kX) > 0 &&
         map.column_norm(kY) > 0;
}

// Returns the code of the unit with this size, or 0 if there is none.
Index code_of(std::span<const double> units, double size) {
  return (std::ranges::find(units, size) - units.begin()) % std::ssize(units);
}

// A scan keeps its unit. Other images are given in millimetres, which all viewers expect.
void set_position(Header& header, const ArrayInfo& info) {
  const World& given = info.position.world();
  const bool patient = given.kind == World::Kind::patient;
  World world = given.kind == World::Kind::map ? SpatialTransform::on_stage(info.spacing()).world()
                                               : given.for_pixels(info.position.to_source());
  if (info.spacing()[kY] > 0 && info.spacing()[kX] > 0) {
    const double own = world.micrometres[kX];
    const double unit = patient && code_of(kLengthUnits, own) > 0 ? own : kMillimetre;
    header.xyzt_units = static_cast<double>(code_of(kLengthUnits, unit));
    world = world.in_units({unit, unit, unit});
  }
  const Affine& map = world.from_pixels;
  for (int i = 0; i < std::ssize(header.srow); ++i)
    header.srow[i] = map.rows[from_nifti(i / 4)][from_nifti(i % 4)];
  for (const int a : kAxes) header.pixdim[1 + from_nifti(a)] = map.column_norm(a);
  // Viewers each have their own place for a file with no affine, so its copy must have none either.
  const bool is_plain =
      map == Affine::scaling({map.rows[kZ][kZ], map.rows[kY][kY], map.rows[kX][kX]});
  if (patient && world.space == 0 && is_plain && info.position.to_source() == Affine{}) return;
  header.sform_code = patient && world.space > 0 ? world.space : kAligned;
  set_qform(header, world.qform.value_or(map), world.qform ? world.qform_space : header.sform_code);
}

void set_time(Header& header, TimeAxis time) {
  if (time.seconds > 0 && code_of(kTimeUnits, time.seconds) == 0) {
    time.step *= time.seconds;
    time.start *= std::exchange(time.seconds, 1);
  }
  header.xyzt_units += static_cast<double>(code_of(kTimeUnits, time.seconds) << kTimeUnitShift);
  if (time.step > 0) header.pixdim[4] = time.step;
  header.toffset = time.start;
}

}  // namespace

Index Header::size() const { return version == 1 ? kShortest : kMaxBytes; }

std::optional<Header> Header::parse(std::span<const std::byte> bytes) {
  if (std::ssize(bytes) < kShortest) return std::nullopt;
  const std::string_view all(reinterpret_cast<const char*>(bytes.data()), bytes.size());
  Header header{.version = all[kMagicOf2] == 'n' && all[kMagicOf2 + 2] == '2' ? 2 : 1};
  const std::string_view magic = all.substr(header.version == 1 ? kMagicOf1 : kMagicOf2, 4);
  const auto number = [&]<class T>(Index offset, T value) {
    std::ranges::copy(bytes.subspan(offset, sizeof(T)), bytes_at(&value, sizeof(T)).begin());
    if (header.swapped) std::ranges::reverse(bytes_at(&value, sizeof(T)));
    return value;
  };
  header.swapped = number(0, int32_t{}) != header.size();
  header.paired = magic[1] == 'i';
  if (std::ssize(bytes) < header.size() || number(0, int32_t{}) != header.size() ||
      std::ranges::count(std::array{"n+1\0"sv, "ni1\0"sv, "n+2\0"sv, "ni2\0"sv}, magic) == 0) {
    return std::nullopt;
  }
  for_each_field(header, [&](std::span<double> values, Index offset, auto type) {
    for (size_t i = 0; i < values.size(); ++i)
      values[i] = static_cast<double>(number(offset + i * sizeof(type), type));
  });
  return header;
}

std::string Header::to_bytes() const {
  std::string bytes(size(), '\0');
  const auto length = static_cast<int32_t>(size());
  std::memcpy(bytes.data(), &length, sizeof(length));
  const std::string_view magic = version == 1 ? "n+1\0"sv : "n+2\0\r\n\x1A\n"sv;
  std::ranges::copy(magic, &bytes[version == 1 ? kMagicOf1 : kMagicOf2]);
  for_each_field(*this, [&]<class T>(std::span<const double> values, Index offset, T) {
    for (size_t i = 0; i < values.size(); ++i) {
      const auto value = static_cast<T>(values[i]);
      std::memcpy(&bytes[offset + i * sizeof(T)], &value, sizeof(T));
    }
  });
  return bytes;
}

Header Header::of(const ArrayInfo& info) {
  const auto [depth, height, width] = to_triple(info.extent);
  const double channels = info.channels;
  const auto times = static_cast<double>(info.time.count);
  Header header{.dim = {channels > 1 ? 5.0
                        : times > 1  ? 4.0
                                     : info.rank,
                        width, height, depth, times, channels, 1, 1},
                .pixdim = {1, 1, 1, 1, 1, 1, 1, 1},
                .intent_code = channels > 1  ? kVectorIntent
                               : info.labels ? kLabelIntent
                                             : 0.0,
                .bitpix = 8 * static_cast<double>(size_of(info.dtype)),
                .scl = {1, 0}};
  header.version = std::ranges::max(header.dim) > INT16_MAX ? 2 : 1;
  header.datatype = std::ranges::find(kTypes, info.dtype, &Type::dtype)->code;

  const Band& first = info.band(0);
  const auto scales_alike = [&](const Band& band) {
    return band.scale == first.scale && band.offset == first.offset;
  };
  if (std::ranges::all_of(info.bands, scales_alike)) header.scl = {first.scale, first.offset};
  set_position(header, info);
  set_time(header, info.time);
  return header;
}

std::optional<std::pair<StoredType, int>> Header::sample_type() const {
  for (const Type& type : kTypes) {
    if (type.code == datatype) return {{{type.dtype, swapped}, type.components}};
  }
  return std::nullopt;
}

bool Header::holds_labels() const {
  return intent_code == kLabelIntent || intent_code == kNeuroNamesIntent;
}

bool Header::is_cifti() const {
  return intent_code >= kFirstCiftiIntent && intent_code <= kLastCiftiIntent;
}

double Header::micrometres_in_unit() const {
  return kLengthUnits[static_cast<int>(xyzt_units) & 7];
}

World Header::world(double micrometres) const {
  World world{.kind = World::Kind::patient, .micrometres = {micrometres, micrometres, micrometres}};
  const bool has_qform = qform_code > 0 && is_usable(qform_of(*this));
  if (sform_code > 0 && is_usable(sform_of(*this))) {
    world.from_pixels = sform_of(*this);
    world.space = static_cast<int>(sform_code);
    if (has_qform) world.qform = qform_of(*this);
    world.qform_space = static_cast<int>(qform_code);
  } else if (has_qform) {
    world.from_pixels = qform_of(*this);
    world.space = static_cast<int>(qform_code);
  }
  for (int a = 0; a <= kX && world.space == 0; ++a) {
    const double size = std::abs(pixdim[1 + from_nifti(a)]);
    const bool is_known = checked_spacing(size * micrometres) > 0;
    (is_known ? world.from_pixels.rows[a][a] : world.micrometres[a]) = is_known ? size : 0;
  }
  return world;
}

TimeAxis Header::time_axis(Index count) const {
  constexpr int kFloatDigits = 7;
  const double seconds = kTimeUnits[static_cast<int>(xyzt_units) >> kTimeUnitShift & 7];
  const bool is_stated = count > 1 && (seconds > 0 || pixdim[4] != 1);
  return {.count = count,
          .step = is_stated ? rounded_to_digits(pixdim[4], kFloatDigits) : 0,
          .start = rounded_to_digits(toffset, kFloatDigits),
          .seconds = is_stated ? seconds : 0};
}

}  // namespace tilewise::nifti
