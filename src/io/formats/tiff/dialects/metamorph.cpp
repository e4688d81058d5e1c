// MetaMorph's STK, whose planes follow its one page, and its successor MetaSeries.

#include "base/units.hpp"
#include "io/formats/tiff/dialects/dialects.hpp"
#include "io/limits.hpp"
#include "io/metadata/axis_metadata.hpp"

namespace tilewise::tiff {
namespace {

constexpr int kUic2 = 33629;  // For each plane, its distance along z and its time.
constexpr int kUic3 = 33630;  // For each plane, its wavelength.
constexpr std::string_view kStk = "MetaMorph STK";

double stk_ratio(const Block& block, Index at) {
  const double denominator = block.get<uint32_t>(at + 4);
  return denominator != 0 ? block.get<int32_t>(at) / denominator : 0;
}

struct StkCalibration {
  // The first tag has pairs of a key and its value, or the offset of a longer one.
  explicit StkCalibration(const Tags& tags) {
    enum Key { state = 3, step_x = 4, step_y = 5, unit_name = 6 };
    constexpr Index kPairBytes = 8;
    constexpr Index kLongestValue = 64;
    const Block pairs = tags.block(kUic1, tags.count(kUic1) * kPairBytes);
    for (Index at = 0; at < std::ssize(pairs.bytes); at += kPairBytes) {
      const auto value = pairs.get<uint32_t>(at + 4);
      const auto pointed = [&] { return Block::read(tags.file(), value, kLongestValue); };
      switch (pairs.get<uint32_t>(at)) {
        case state: is_on = value != 0; break;
        case step_x: x = stk_ratio(pointed(), 0); break;
        case step_y: y = stk_ratio(pointed(), 0); break;
        case unit_name: unit = micrometres_in(pointed().text(4, kLongestValue)); break;
        default: break;
      }
    }
  }

  bool is_on = false;
  double x = 0;
  double y = 0;
  double unit = 0;  // In micrometres.
};

struct StkPlanes {
  StkPlanes(const Tags& tags, Index count) {
    constexpr Index kRecordBytes = 24;
    constexpr double kSecondsInDay = 86400;
    const Block records = tags.block(kUic2, count * kRecordBytes);
    const Block wavelengths = tags.block(kUic3, count * 8);
    double z = 0;
    for (Index i = 0; i < count; ++i) {
      const Index at = i * kRecordBytes;
      depths.push_back(std::exchange(z, z + stk_ratio(records, at)));
      if (z == depths.back()) moves = false;
      const double days = Index{records.get<uint32_t>(at + 8)} - records.get<uint32_t>(8);
      times.push_back(days * kSecondsInDay + records.get<uint32_t>(at + 12) * seconds_in("ms"));
      if (stk_ratio(wavelengths, 8 * i) != stk_ratio(wavelengths, 0)) has_one_wavelength = false;
    }
  }

  // Returns the planes' axis, or an empty string unless they differ in only z or only time.
  std::string letters() const {
    if (!has_one_wavelength) return "";
    if (moves) return "z";
    const bool stays = std::ranges::count(depths, 0.0) == std::ssize(depths);
    return stays && std::ranges::adjacent_find(times) == times.end() ? "t" : "";
  }

  std::vector<double> depths;
  std::vector<double> times;  // In seconds.
  bool moves = true;          // Whether z changes from every plane to the next.
  bool has_one_wavelength = true;
};

// The description has a line for each property, as <prop id="..." type="..." value="..."/>.
std::string_view metaseries_property(std::string_view description, std::string_view id) {
  const std::string_view value =
      value_after(value_after(description, text("id=\"{}\"", id)), "value=\"");
  return value.substr(0, value.find('"'));
}

}  // namespace

Series read_stk(Directories& directories, const Tags& first, const OpenOptions& options) {
  const Index count = std::max<Index>(first.count(kUic2), 1);
  if (count > kMaxDirectories) throw InputError("it states over {} planes", kMaxDirectories);
  const PagePtr page = directories.page(0);
  if (count > 1 && (page->format.decoding != Decoding::none || page->format.planar))
    refuse_format(first.file().name(), "compressed MetaMorph STK", kUseBioFormats);
  const StkPlanes planes(first, count);
  const PageGrid grid{{count}, planes.letters(), [=](Directories&, Index number) {
                        return contiguous_page(*page, number);
                      }};
  Series series = count > 1 ? grid.series("stk", directories, as_stored(options))
                            : read_plain(directories, as_stored(options));
  if (count == 1 || grid.letters.empty()) check_pages_are_named(series, kStk, options);

  constexpr double kStageError = 0.1;  // As a fraction of a step.
  const StkCalibration calibration(first);
  const double unit = calibration.is_on ? calibration.unit : 0;
  const double z = series.info.rank == 3 ? std::abs(even_increment(planes.depths, kStageError)) : 0;
  series.info.position = SpatialTransform::on_stage({checked_spacing(z * calibration.unit),
                                                     checked_spacing(calibration.y * unit),
                                                     checked_spacing(calibration.x * unit)});
  set_time_step(even_time_step(planes.times), series.info);
  return series;
}

Series read_metaseries(Directories& directories, const Tags& first, const OpenOptions& options) {
  Series series = read_plain(directories, options);
  const std::string description = first.text(TIFFTAG_IMAGEDESCRIPTION);
  if (metaseries_property(description, "spatial-calibration-state") == "off") return series;
  const double unit = micrometres_in(metaseries_property(description, "spatial-calibration-units"));
  const auto step = [&](std::string_view id) {
    return number_after(metaseries_property(description, id), "", 0) * unit;
  };
  set_pixel_size(step("spatial-calibration-y"), step("spatial-calibration-x"), series.info);
  return series;
}

}  // namespace tilewise::tiff
