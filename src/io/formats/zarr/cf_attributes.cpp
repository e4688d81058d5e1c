#include "io/formats/zarr/cf_attributes.hpp"

#include <bit>

namespace tilewise::zarr {
namespace {

// Under Zarr 3, xarray gives a float as the Base64 of its eight bytes, least significant first.
std::optional<double> double_from_base64(std::string_view digits) {
  constexpr std::string_view kAlphabet =
      "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
  constexpr size_t kLength = 12;
  constexpr size_t kDigitBits = 6;
  if (digits.size() != kLength || digits.find_first_not_of(kAlphabet) != kLength - 1)
    return std::nullopt;
  std::array<uint8_t, sizeof(double)> bytes{};
  for (size_t bit = 0; bit < 8 * bytes.size(); ++bit) {
    const size_t digit = kAlphabet.find(digits[bit / kDigitBits]);
    const size_t is_set = (digit >> (kDigitBits - 1 - bit % kDigitBits)) & 1;
    bytes[bit / 8] |= is_set << (7 - bit % 8);
  }
  return std::bit_cast<double>(bytes);
}

std::optional<double> cf_number(const Json& attribute) {
  const Json& value = elements(attribute).size() == 1 ? attribute.front() : attribute;
  if (const std::optional<double> decoded = double_from_base64(string_of(value))) return decoded;
  if (number_of(value, 0) == 0 && !value.is_number()) return std::nullopt;
  return number_of(value, 0);
}

// Under Zarr 2, xarray keeps _FillValue as the array's own. Other writers that name the dimensions
// leave that at 0, which therefore counts only beside another attribute of the conventions.
bool fill_marks_no_data(const Node& array, double fill) {
  constexpr std::array kSigns = {"scale_factor", "add_offset", "grid_mapping", "standard_name",
                                 "_CRS"};
  const auto has = [&](const char* key) { return array.attributes.contains(key); };
  return array.version == 2 && has("_ARRAY_DIMENSIONS") &&
         !member(array.array, "fill_value").is_null() &&
         (fill != 0 || std::ranges::any_of(kSigns, has));
}

}  // namespace

void read_cf_attributes(const Node& array, double fill, ArrayInfo& info) {
  const auto number = [&](const char* key) { return cf_number(member(array.attributes, key)); };
  info.no_data = number("_FillValue");
  if (!info.no_data) info.no_data = number("missing_value");
  if (!info.no_data && fill_marks_no_data(array, fill)) info.no_data = fill;
  if (info.no_data && info.dtype == DType::f32) info.no_data = saturate<float>(*info.no_data);

  const Band band = {.scale = number("scale_factor").value_or(1),
                     .offset = number("add_offset").value_or(0),
                     .unit = string_of(member(array.attributes, "units"))};
  if (band != Band{}) info.bands.assign(info.channels, band);
}

}  // namespace tilewise::zarr
