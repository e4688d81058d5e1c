#include "io/nifti/header.hpp"

#include <cstring>

#include "core/file.hpp"
#include "io/units.hpp"

namespace tilewise::nifti {
namespace {

using namespace std::string_view_literals;
using Kind = StoredType::Kind;

constexpr int kShift = Affine::kShift;
constexpr Index kShortest = 348;
constexpr Index kMagicOf1 = 344;
constexpr Index kMagicOf2 = 4;
constexpr int kMillimetres = 2;
constexpr int kAligned = 2;
constexpr int kLabelIntent = 1002;
constexpr int kVectorIntent = 1007;

struct Type {
  int code;
  Kind kind;
  Index bytes;
  int together = 1;
};

constexpr Type kTypes[] = {{2, Kind::unsigned_integer, 1},
                           {4, Kind::signed_integer, 2},
                           {8, Kind::signed_integer, 4},
                           {16, Kind::floating, 4},
                           {64, Kind::floating, 8},
                           {256, Kind::signed_integer, 1},
                           {512, Kind::unsigned_integer, 2},
                           {768, Kind::unsigned_integer, 4},
                           {1024, Kind::signed_integer, 8},
                           {1280, Kind::unsigned_integer, 8},
                           {128, Kind::unsigned_integer, 1, 3},
                           {2304, Kind::unsigned_integer, 1, 4}};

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
  const Affine turn =
      Affine::of_columns({a * a + d * d - b * b - c * c, 2 * (c * d - a * b), 2 * (b * d + a * c)},
                         {2 * (c * d + a * b), a * a + c * c - b * b - d * d, 2 * (b * c - a * d)},
                         {2 * (b * d - a * c), 2 * (b * c + a * d), a * a + b * b - c * c - d * d});
  const auto& size = header.pixdim;
  const double depth = size[3] != 0 ? size[3] : 1;
  return Affine::shifting({z, y, x}).after(turn).after(
      Affine::scaling({size[0] < 0 ? -depth : depth, size[2], size[1]}));
}

// Only a turn and a mirror have one.
void set_qform(Header& header, const Affine& map) {
  const Triple x = unit(map.column(kX));
  const Triple y = unit(map.column(kY));
  Triple z = unit(map.column(kZ));
  const double skew = std::abs(dot(x, y)) + std::abs(dot(y, z)) + std::abs(dot(z, x));
  if (std::isnan(skew) || skew > 1e-4) return;
  header.pixdim[0] = dot(cross(z, y), x) < 0 ? -1 : 1;
  for (double& part : z) part *= header.pixdim[0];
  // Four times the products of a, b, c and d. The row with the largest square is the most precise.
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
  header.qform_code = header.sform_code;
}

bool is_usable(const Affine& map) {
  const Triple probe = map({1, 1, 1});
  return std::isfinite(probe[kZ] + probe[kY] + probe[kX]) && map.step_length(kX) > 0 &&
         map.step_length(kY) > 0;
}

}  // namespace

Index Header::size() const { return version == 1 ? kShortest : kLongest; }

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
  Header header{.dim = {channels > 1 ? 5.0 : info.rank, width, height, depth, 1, channels, 1, 1},
                .pixdim = {1, 1, 1, 1, 1, 1, 1, 1},
                .intent_code = channels > 1  ? kVectorIntent
                               : info.labels ? kLabelIntent
                                             : 0.0,
                .bitpix = 8 * static_cast<double>(size_of(info.dtype)),
                .scl = {1, 0}};
  header.version = std::ranges::max(header.dim) > INT16_MAX ? 2 : 1;
  const StoredType stored = StoredType::of(info.dtype);
  header.datatype = std::ranges::find_if(kTypes, [&](const Type& type) {
                      return type.kind == stored.kind && type.bytes == stored.bytes;
                    })->code;

  const World& world = info.placement.world();
  Affine map = (world.kind == World::Kind::map ? Placement::on_stage(info.spacing) : info.placement)
                   .to_world();
  if (info.spacing[kY] > 0 && info.spacing[kX] > 0) {
    header.xyzt_units = kMillimetres;
    // A depth that is unknown stays one unit a plane.
    const bool has_depth = world.kind == World::Kind::patient || info.spacing[kZ] > 0;
    map = Affine::scaling({has_depth ? 1e-3 : 1, 1e-3, 1e-3}).after(map);
  }
  for (int i = 0; i < std::ssize(header.srow); ++i)
    header.srow[i] = map.rows[from_nifti(i / 4)][from_nifti(i % 4)];
  for (const int a : kAxes) header.pixdim[1 + from_nifti(a)] = map.step_length(a);
  // Viewers each have their own place for a file with no affine, so its copy must have none either.
  const bool patient = world.kind == World::Kind::patient;
  if (patient && world.space == 0 && info.placement.to_world() == world.from_pixels) return header;
  header.sform_code = patient && world.space > 0 ? world.space : kAligned;
  set_qform(header, map);
  return header;
}

std::optional<std::pair<StoredType, int>> Header::sample_type() const {
  for (const Type& type : kTypes) {
    if (type.code == datatype) return {{{type.kind, type.bytes, swapped}, type.together}};
  }
  return std::nullopt;
}

double Header::micrometres_in_unit() const {
  constexpr std::array kUnits = {0.0, 1e6, 1e3, 1.0, 0.0, 0.0, 0.0, 0.0};
  return kUnits[static_cast<int>(xyzt_units) & 7];
}

void Header::place(ArrayInfo& info, double micrometres) const {
  World world{.kind = World::Kind::patient};
  if (sform_code > 0 && is_usable(sform_of(*this))) {
    world.from_pixels = sform_of(*this);
    world.space = static_cast<int>(sform_code);
  } else if (qform_code > 0 && is_usable(qform_of(*this))) {
    world.from_pixels = qform_of(*this);
    world.space = static_cast<int>(qform_code);
  }
  for (const int a : kAxes) {
    const double size =
        world.space > 0 ? world.from_pixels.step_length(a) : pixdim[1 + from_nifti(a)];
    info.spacing[a] = checked_spacing(std::abs(size) * micrometres);
  }
  if (world.space == 0) world.from_pixels = Placement::on_stage(info.spacing).to_world();
  if (const double factor = micrometres; factor > 0 && world.space > 0)
    world.from_pixels = Affine::scaling({factor, factor, factor}).after(world.from_pixels);
  info.placement = Placement(std::move(world));
}

}  // namespace tilewise::nifti
