#include "io/output.hpp"

#include <cctype>

#include "core/fail.hpp"
#include "core/parse.hpp"
#include "io/hdf5/hdf5.hpp"
#include "io/jpeg/jpeg.hpp"
#include "io/location.hpp"
#include "io/nifti/nifti.hpp"
#include "io/npy.hpp"
#include "io/output_file.hpp"
#include "io/png.hpp"
#include "io/scores.hpp"
#include "io/tiff/tiff.hpp"
#include "io/zarr/zarr.hpp"

namespace tilewise {
namespace {

namespace fs = std::filesystem;
using enum Compression;

using SinkFactory = std::unique_ptr<Sink> (*)(Job&, const ArrayInfo&, const File&,
                                              const SaveOptions&);

class FileOutput final : public Output {
 public:
  FileOutput(const Request& request, SinkFactory make)
      : request_(request),
        make_(make),
        file_(request.path, request.options.overwrite, request.info.sources) {}

  std::unique_ptr<Sink> make_sink(Job& job) override {
    return make_(job, request_.info, file_.file(), request_.options);
  }
  void sync() override { file_.sync(); }
  void commit() override { file_.commit(); }

 private:
  Request request_;
  SinkFactory make_;
  OutputFile file_;
};

template <SinkFactory kMake>
std::unique_ptr<Output> open_file(const Output::Request& request) {
  return std::make_unique<FileOutput>(request, kMake);
}

struct OutputFormat {
  std::vector<std::string_view> extensions;
  std::unique_ptr<Output> (*open)(const Output::Request&);
  Interval ranks;
  std::vector<Compression> compressions;
};

const std::vector<OutputFormat>& formats() {
  constexpr Interval kFlat = {2, 3};
  constexpr Interval kSpatial = {2, 4};
  static const std::vector<OutputFormat> all = {
      {{".ome.tif", ".ome.tiff"},
       open_file<make_ome_tiff_sink>,
       kSpatial,
       {none, jpeg, deflate, zstd, lzw}},
      {{".tif", ".tiff"}, open_file<make_tiff_sink>, kSpatial, {none, jpeg, deflate, zstd, lzw}},
      {{".zarr"}, open_zarr_output, kSpatial, {none, deflate, zstd}},
      {{".h5", ".hdf5"}, open_hdf5_output, kSpatial, {none, deflate}},
      {{".nii"}, open_file<make_nifti_sink>, kSpatial, {none}},
      {{".nii.gz"}, open_file<make_gzipped_nifti_sink>, kSpatial, {deflate}},
      {{".png"}, open_file<make_png_sink>, kFlat, {deflate}},
      {{".jpg", ".jpeg"}, open_file<make_jpeg_sink>, kFlat, {jpeg}},
      {{".json"}, open_file<make_json_sink>, {0, 1}, {none}},
      {{".csv"}, open_file<make_csv_sink>, {0, 1}, {none}},
      {{".npy"}, open_file<make_npy_sink>, {0, 4}, {none}}};
  return all;
}

void check_options(const OutputFormat& format, const std::string& name,
                   const SaveOptions& options) {
  const auto name_of = [&](Compression kind) { return kCompressionNames[static_cast<int>(kind)]; };
  if (options.compression && std::ranges::count(format.compressions, *options.compression) == 0) {
    std::vector<std::string_view> names(format.compressions.size());
    std::ranges::transform(format.compressions, names.begin(), name_of);
    fail(Fault::usage, "--compression {}: {} takes only {}; choose so, or write .tif",
         name_of(*options.compression), name, join(names, ", "));
  }
  if (options.quality && options.compression.value_or(format.compressions.front()) != jpeg)
    fail(Fault::usage, "--quality {}: this needs --compression jpeg, or a .jpg", *options.quality);
  if (options.quality && (*options.quality < 1 || *options.quality > 100))
    fail(Fault::usage, "--quality {}: give 1 to 100", *options.quality);
  if (options.resume && format.open != open_zarr_output)
    fail(Fault::usage,
         "--resume: only a run to Zarr can be resumed, and {} is not one; write .zarr", name);
}

const OutputFormat& format_for(const fs::path& place) {
  const auto format = std::ranges::find_if(formats(), [&](const OutputFormat& known) {
    return std::ranges::any_of(known.extensions,
                               [&](auto end) { return has_extension(place, end); });
  });
  if (format == formats().end()) {
    fail(Fault::usage,
         "{}: cannot write this format; end the name in .tif, .ome.tif, .zarr, .h5, .nii, .nii.gz, "
         ".png, .jpg or .npy",
         place.string());
  }
  return *format;
}

}  // namespace

fs::path output_place(const fs::path& path) {
  const std::string lower = lower_case(path.string());
  for (const std::string_view start : {".h5:", ".hdf5:"}) {
    if (const size_t at = lower.find(start); at != std::string::npos)
      return path.string().substr(0, at + start.size() - 1);
  }
  return has_extension(path, ".zarr/") ? path.parent_path() : path;
}

void check_output_format(const fs::path& path, const SaveOptions& options) {
  check_options(format_for(output_place(path)), path.string(), options);
}

std::unique_ptr<Output> open_output(const Output::Request& request) {
  const fs::path place = output_place(request.path);
  const std::string name = place.string();
  const OutputFormat& format = format_for(place);
  if (const int rank = request.info.rank; !format.ranks.contains(rank)) {
    fail(Fault::usage, "{}: the result has {} spatial axes, which {} cannot hold; write {}.npy",
         name, rank, format.extensions.front(), rank == 0 ? ".json, .csv or " : ".tif, .zarr or ");
  }
  check_options(format, name, request.options);
  return format.open(request);
}

}  // namespace tilewise
