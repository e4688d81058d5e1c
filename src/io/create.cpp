#include "io/create.hpp"

#include "base/error.hpp"
#include "base/parse.hpp"
#include "io/formats/formats.hpp"
#include "io/geo/sidecars.hpp"
#include "io/location.hpp"
#include "io/report/reports.hpp"
#include "io/write/output_file.hpp"

namespace tilewise {
namespace {

namespace fs = std::filesystem;
using enum Compression;

using Writer = SinkMaker (*)(const ArrayInfo&, const File&, const SaveOptions&);

// Adapts the sink of a format that holds one time point.
template <auto kMakeSink>
SinkMaker single_time_point(const ArrayInfo& info, const File& file, const SaveOptions& options) {
  return [&](Job& job, Index /*time*/) { return kMakeSink(job, info, file, options); };
}

// Where GDAL looks for a format's georeference.
enum class GeoreferenceStorage { nothing, tags, aux_xml };

class FileOutput final : public Output {
 public:
  FileOutput(const Request& request, Writer writer, GeoreferenceStorage storage)
      : file_(request.path, request.options.overwrite, request.info.sources),
        make_(writer(request.info, file_.file(), request.options)) {
    if (storage != GeoreferenceStorage::nothing)
      sidecars_.emplace(request.path, request.info, storage == GeoreferenceStorage::aux_xml);
  }

  std::unique_ptr<Sink> make_sink(Job& job, Index time) override {
    if (sidecars_) sidecars_->warn(job);
    return make_(job, time);
  }
  void sync() override {
    file_.sync();
    if (sidecars_) sidecars_->sync();
  }
  void commit() override {
    file_.commit();
    if (sidecars_) sidecars_->commit();
  }

 private:
  OutputFile file_;
  SinkMaker make_;
  std::optional<geo::SidecarOutput> sidecars_;
};

template <Writer kWriter, GeoreferenceStorage kStorage = GeoreferenceStorage::nothing>
std::unique_ptr<Output> open_file(const Output::Request& request) {
  return std::make_unique<FileOutput>(request, kWriter, kStorage);
}

// What a format can hold, beyond the pixels of the usual types.
enum Feature { kTime = 1, kMask = 2, kFloat16 = 4, kInt64 = 8, kAppliedScale = 16, kGdalMask = 32 };

struct OutputFormat {
  bool holds(Feature what) const { return (features & what) != 0; }

  std::vector<std::string_view> extensions;
  std::unique_ptr<Output> (*open)(const Output::Request&);
  Interval ranks;
  std::vector<Compression> compressions;
  int features = kFloat16 | kInt64;
};

const std::vector<OutputFormat>& formats() {
  constexpr Interval kFlat = {2, 3};
  constexpr Interval kSpatial = {2, 4};
  constexpr int kAnyType = kFloat16 | kInt64;
  constexpr int kOfNifti = kTime | kMask | kInt64 | kAppliedScale;
  static const std::vector<OutputFormat> all = {
      {{".ome.tif", ".ome.tiff"},
       open_file<ome_tiff_writer, GeoreferenceStorage::tags>,
       kSpatial,
       {none, jpeg, deflate, zstd, lzw},
       kTime | kMask},
      {{".tif", ".tiff"},
       open_file<tiff_writer, GeoreferenceStorage::tags>,
       kSpatial,
       {none, jpeg, deflate, zstd, lzw},
       kMask | kGdalMask | kAnyType},
      {{".zarr"}, open_zarr_output, kSpatial, {none, deflate, zstd}, kTime | kMask | kAnyType},
      {{".h5", ".hdf5"}, open_hdf5_output, kSpatial, {none, deflate}, kTime | kMask | kAnyType},
      {{".nii"}, open_file<nifti_writer>, kSpatial, {none}, kOfNifti},
      {{".nii.gz"}, open_file<gzipped_nifti_writer>, kSpatial, {deflate}, kOfNifti},
      {{".png"},
       open_file<single_time_point<make_png_sink>, GeoreferenceStorage::aux_xml>,
       kFlat,
       {deflate},
       kMask | kAnyType},
      {{".jpg", ".jpeg"},
       open_file<single_time_point<make_jpeg_sink>, GeoreferenceStorage::aux_xml>,
       kFlat,
       {jpeg}},
      {{".json"}, open_file<single_time_point<make_json_sink>>, {0, 1}, {none}},
      {{".csv"}, open_file<single_time_point<make_csv_sink>>, {0, 1}, {none}},
      {{".npy"}, open_file<single_time_point<make_npy_sink>>, {0, 4}, {none}}};
  return all;
}

void check_options(const OutputFormat& format, const std::string& name,
                   const SaveOptions& options) {
  const auto name_of = [&](Compression kind) { return kCompressionNames[static_cast<int>(kind)]; };
  if (options.compression && std::ranges::count(format.compressions, *options.compression) == 0) {
    std::vector<std::string_view> names(format.compressions.size());
    std::ranges::transform(format.compressions, names.begin(), name_of);
    throw UsageError(option("compression", name_of(*options.compression)), "{} takes only {}", name,
                     join(names, ", "))
        .with_hint("choose so, or write .tif");
  }
  if (options.quality && options.compression.value_or(format.compressions.front()) != jpeg)
    throw UsageError(option("quality", *options.quality), "this needs {}, or a .jpg",
                     option("compression", "jpeg"));
  if (options.quality && (*options.quality < 1 || *options.quality > 100))
    throw UsageError(option("quality", *options.quality), "give 1 to 100");
  if (options.resume && format.open != open_zarr_output)
    throw UsageError(option("resume"), "only a run to Zarr can be resumed, and {} is not one", name)
        .with_hint("write .zarr");
}

const OutputFormat& format_for(const fs::path& place) {
  const auto format = std::ranges::find_if(formats(), [&](const OutputFormat& known) {
    return std::ranges::any_of(known.extensions,
                               [&](auto end) { return has_extension(place, end); });
  });
  if (format == formats().end() && !image_labelled_by(place).empty()) return format_for(".zarr");
  if (format == formats().end()) {
    throw UsageError(place.string(), "cannot write this format")
        .with_hint("end the name in .tif, .ome.tif, .zarr, .h5, .nii, .nii.gz, .png, .jpg or .npy");
  }
  return *format;
}

}  // namespace

fs::path output_path(const fs::path& path) {
  const std::string lower = lower_case(path.string());
  for (const std::string_view start : {".h5:", ".hdf5:"}) {
    if (const size_t at = lower.find(start); at != std::string::npos)
      return path.string().substr(0, at + start.size() - 1);
  }
  const bool is_folder = has_extension(path, ".zarr/") || !image_labelled_by(path).empty();
  return is_folder && !path.has_filename() ? path.parent_path() : path;
}

void check_output_format(const fs::path& path, const SaveOptions& options) {
  check_options(format_for(output_path(path)), path.string(), options);
}

OutputRequirements output_requirements(const fs::path& path, const ArrayInfo& info) {
  DType dtype = info.dtype;
  const fs::path place = output_path(path);
  const OutputFormat& format = format_for(place);
  if (dtype == DType::f16 && !format.holds(kFloat16)) dtype = DType::f32;
  if (dtype == DType::i64 && !format.holds(kInt64)) dtype = DType::i32;
  if (dtype == DType::u64 && !format.holds(kInt64)) dtype = DType::u32;
  if (dtype == DType::i32 && info.labels && format.extensions.front() == ".png") dtype = DType::u16;
  const bool keeps_mask =
      info.is_mask_hidden ? format.holds(kGdalMask) && info.rank == 2 : format.holds(kMask);
  return {dtype, !keeps_mask, format.holds(kAppliedScale)};
}

std::unique_ptr<Output> open_output(const Output::Request& request) {
  const fs::path place = output_path(request.path);
  const std::string name = place.string();
  const OutputFormat& format = format_for(place);
  if (request.info.rank > 0 && has_extension(place, ".csv")) {
    throw UsageError(name, "a .csv holds scores or a table of objects, and the result is an image")
        .with_hint("add {}, or write .tif, .zarr or .npy", option("objects", "components"));
  }
  if (const int rank = request.info.rank; !format.ranks.contains(rank)) {
    throw UsageError(name, "the result has {} spatial axes, which {} cannot hold", rank,
                     format.extensions.front())
        .with_hint("write {}.npy", rank == 0 ? ".json, .csv or " : ".tif, .zarr or ");
  }
  if (const Index count = request.info.time.count; count > 1 && !format.holds(kTime)) {
    throw UsageError(name, "the result has {} time points, which {} cannot hold", count,
                     format.extensions.front())
        .with_hint("choose one with {}{}", option("time"),
                   request.info.rank > 0 ? ", or write .ome.tif, .zarr, .h5 or .nii" : "");
  }
  if (!has_extension(place, ".npy")) check_axes(request.info);
  check_options(format, name, request.options);
  return format.open(request);
}

}  // namespace tilewise
