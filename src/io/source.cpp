#include "io/source.hpp"

#include <cmath>

#include "core/fail.hpp"
#include "core/per_axis.hpp"
#include "io/allocation_watch.hpp"
#include "io/hdf5/hdf5.hpp"
#include "io/jpeg/jpeg.hpp"
#include "io/json.hpp"
#include "io/location.hpp"
#include "io/nifti/nifti.hpp"
#include "io/npy.hpp"
#include "io/openslide.hpp"
#include "io/png.hpp"
#include "io/pnm.hpp"
#include "io/tiff/tiff.hpp"
#include "io/zarr/zarr.hpp"

namespace tilewise {
namespace {

namespace fs = std::filesystem;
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

Source open_file(const Location& location, const OpenOptions& options) {
  const auto file = std::make_shared<const File>(File::open(location.file));
  std::string start(16, '\0');
  start.resize(file->read_some(0, std::as_writable_bytes(std::span(start))));
  if (start.empty()) fail(Fault::input, "{}: the file is empty; copy it again", file->name());
  const auto* format = std::ranges::find_if(
      kFormats, [&](const Format& known) { return start.starts_with(known.signature); });
  if (format == std::end(kFormats) && is_hdf5(*file))
    return open_hdf5(file, location.dataset, options);
  if (!location.dataset.empty()) {
    fail(Fault::usage, "{}: only HDF5 files hold datasets; leave out :{}", file->name(),
         location.dataset);
  }
  if (has_slide_folder(location.file)) return open_slide(location.file, options);
  if (format != std::end(kFormats)) return format->open(file, options);
  if (is_pnm(start)) return open_pnm(file, options);
  if (is_nifti(*file)) return open_nifti(file, options);
  std::error_code ignored;
  if (const fs::path header = fs::path(location.file).replace_extension(".hdr");
      header != location.file && fs::exists(header, ignored))
    fail(Fault::input, "{}: this file has no header; open {}", file->name(), header.string());
  if (may_be_slide(*file)) return open_slide(location.file, options);
  if (has_extension(location.file, ".onnx"))
    fail(Fault::input, "{}: this is a model; name an image here, or see its layers with plan",
         file->name());
  fail(Fault::input,
       "{}: the format is not supported; convert it to TIFF, Zarr, HDF5, NIfTI, PNG or .npy",
       file->name());
}

Source open_folder(const fs::path& path, const OpenOptions& options) {
  if (is_zarr(path)) return open_zarr(path, options);
  if (const std::optional<fs::path> file = find_dicom_in(path)) return open_slide(*file, options);
  fail(Fault::input, "{}: this folder holds neither Zarr nor a DICOM slide; name a file",
       path.string());
}

// Stretches the pixels of the world to the spacing that the user states.
void override_spacing(ArrayInfo& info, const Triple& spacing) {
  World world = info.placement.world();
  for (int a = info.first_axis(); a <= kX && world.kind != World::Kind::map; ++a) {
    const double length = world.from_pixels.step_length(a);
    if (length == 0) continue;
    for (auto& row : world.from_pixels.rows) row[a] *= spacing[a] / length;
    if (info.spacing[a] == 0) world.from_pixels.rows[a][Affine::kShift] *= spacing[a] / length;
  }
  info.spacing = spacing;
  info.placement = Placement(std::move(world));
}

// Level 0 speaks for all.
void describe_levels(Pyramid& levels, const fs::path& path, const OpenOptions& options) {
  ArrayInfo base = levels.front().array->info();
  if (base.rank == 2) base.spacing[kZ] = 0;
  if (!base.placement.has_world()) base.placement = Placement::on_stage(base.spacing);
  if (!options.source_mpp.empty())
    override_spacing(base, positive_per_axis(options.source_mpp, base.rank, "--source-mpp", 0));
  if (base.sources.empty()) base.sources = {path};
  for (fs::path& source : base.sources) source = fs::absolute(source);
  if (std::ssize(base.channel_names) != base.channels) base.channel_names.clear();
  clean_names(base.channel_names);
  clean_names(base.class_names);

  for (Level& level : levels) {
    ArrayInfo info = base;
    info.extent = level.array->info().extent;
    for (const int a : kAxes) info.spacing[a] *= level.downsample[a];
    const Triple lead = {-level.lead[kZ], -level.lead[kY], -level.lead[kX]};
    info.placement = base.placement.behind(Affine::covering(level.downsample, lead));
    level.array = redescribe(level.array, std::move(info));
  }
}

Index chosen(std::optional<Index> given, Index count, std::string_view flag, std::string_view what,
             std::string_view file) {
  if (!given || (*given >= 0 && *given < count)) return given.value_or(0);
  fail(Fault::usage, "{} {}: {} has {} {}", flag, *given, file, what,
       count == 1 ? "0 only" : text("0 to {}", count - 1));
}

}  // namespace

void clean_names(std::vector<std::string>& names) {
  for (std::string& name : names) {
    name = word_of(parse_json(to_text(Json(name.substr(0, 1024)))));
    std::ranges::replace_if(name, [](unsigned char c) { return c < ' ' || c == 0x7F; }, ' ');
  }
  if (std::ranges::all_of(names, &std::string::empty)) names.clear();
}

Index chosen_series(const OpenOptions& options, Index count, std::string_view file) {
  return chosen(options.series, count, "--series", "series", file);
}

Index chosen_time(const OpenOptions& options, Index count, std::string_view file) {
  return chosen(options.time, count, "--time", "time point", file);
}

// Writers shrink by a whole factor, and round the sides one way or the other. The ratio of the
// sides is then only near the true factor, and would shift the far edge by up to a pixel.
Triple downsample_of(const Extent& base, const Extent& level) {
  Triple ratios = to_triple(base);
  for (const int a : kAxes) ratios[a] /= static_cast<double>(level[a]);
  const double longer = ratios[base[kY] > base[kX] ? kY : kX];
  for (const double factor : {std::exp2(std::round(std::log2(longer))), std::round(longer)}) {
    const auto fits = [&](int a) {
      return std::abs(static_cast<double>(base[a]) / factor - static_cast<double>(level[a])) < 1;
    };
    if (factor > 1 && fits(kY) && fits(kX))
      return {ratios[kZ] > 1 && fits(kZ) ? factor : ratios[kZ], factor, factor};
  }
  return ratios;
}

Source open_source(const fs::path& path, const OpenOptions& options) {
  std::error_code ignored;
  Source source;
  watch_allocations([&] {
    source = fs::is_directory(path, ignored) ? open_folder(path, options)
                                             : open_file(Location::of(path), options);
  });
  chosen_series(options, source.storage.series, path.string());
  chosen_time(options, source.storage.time_points, path.string());
  const auto warn_of_others = [&](bool stated, Index count, const char* what, const char* flag) {
    if (stated || count == 1) return;
    source.warnings.push_back(text("{}: it has {} {}, and the first is read; choose with {}",
                                   path.string(), count, what, flag));
  };
  warn_of_others(options.series.has_value(), source.storage.series, "series", "--series");
  warn_of_others(options.time.has_value(), source.storage.time_points, "time points", "--time");
  const std::string axes = source.levels.front().array->info().axes();
  if (!options.axes.empty() && !source.takes_axes && options.axes != axes) {
    fail(Fault::usage, "--axes {}: {} states its own axes, {}; leave the flag out", options.axes,
         path.string(), axes);
  }
  if (std::ssize(source.storage.tile) == 2 && axes.starts_with('z'))
    source.storage.tile.insert(source.storage.tile.begin(), 1);
  describe_levels(source.levels, path, options);
  return source;
}

}  // namespace tilewise
