#include "io/source.hpp"

#include <cmath>

#include "core/fail.hpp"
#include "core/per_axis.hpp"
#include "io/jpeg.hpp"
#include "io/npy.hpp"
#include "io/png.hpp"
#include "io/tiff/tiff.hpp"

namespace tilewise {
namespace {

using namespace std::string_view_literals;

struct Format {
  std::string_view signature;
  Source (*open)(const SharedFile&, const OpenOptions&);
};

constexpr Format kFormats[] = {
    {"II*\0"sv, open_tiff},    {"MM\0*"sv, open_tiff},      {"II+\0"sv, open_tiff},
    {"MM\0+"sv, open_tiff},    {"\x89PNG\r\n"sv, open_png}, {"\xFF\xD8\xFF"sv, open_jpeg},
    {"\x93NUMPY"sv, open_npy},
};

Source open_by_signature(const SharedFile& file, const OpenOptions& options) {
  std::string start(16, '\0');
  start.resize(file->read_some(0, std::as_writable_bytes(std::span(start))));
  if (start.empty()) fail(Fault::input, "{}: the file is empty; copy it again", file->name());
  for (const Format& format : kFormats) {
    if (start.starts_with(format.signature)) return format.open(file, options);
  }
  fail(Fault::input, "{}: the format is not supported; convert it to TIFF, SVS, PNG, JPEG or .npy",
       file->name());
}

}  // namespace

double spacing_from_resolution(double pixels_per_metre) {
  constexpr double kMetresPerInch = 0.0254;
  const double per_inch = pixels_per_metre * kMetresPerInch;
  if (!std::isfinite(per_inch) || per_inch <= 0) return 0;
  for (const double placeholder : {1.0, 2.54, 72.0, 96.0}) {
    if (std::abs(per_inch / placeholder - 1) < 1e-3) return 0;
  }
  // Files hold no more digits than these.
  const double spacing = 1e6 / pixels_per_metre;
  const double digits = std::pow(10, 6 - std::floor(std::log10(spacing)));
  return std::round(spacing * digits) / digits;
}

Source open_source(const std::filesystem::path& path, const OpenOptions& options) {
  Source source = open_by_signature(std::make_shared<File>(File::open(path)), options);
  const ArrayInfo base = source.levels.front().array->info();
  if (!options.axes.empty() && source.format != "npy" && options.axes != base.axes()) {
    fail(Fault::usage, "--axes {}: {} states its own axes, {}; leave the flag out", options.axes,
         path.string(), base.axes());
  }
  const auto spacing = options.source_mpp.empty()
                           ? base.spacing
                           : positive_per_axis(options.source_mpp, base.rank, "--source-mpp", 0);
  for (Level& level : source.levels) {
    ArrayInfo info = level.array->info();
    for (const int a : kAxes) info.spacing[a] = spacing[a] * level.downsample[a];
    info.sources = {std::filesystem::absolute(path)};
    level.array = redescribe(level.array, std::move(info));
  }
  return source;
}

}  // namespace tilewise
