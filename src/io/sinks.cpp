#include "io/sinks.hpp"

#include <cctype>

#include "core/fail.hpp"
#include "io/npy.hpp"
#include "io/png.hpp"
#include "io/tiff/tiff.hpp"

namespace tilewise {
namespace {

struct Format {
  std::string_view extension;
  SinkFactory make;
  bool any_rank = false;
  bool has_compression = false;
};

constexpr Format kFormats[] = {
    {.extension = ".tif", .make = make_tiff_sink, .has_compression = true},
    {.extension = ".tiff", .make = make_tiff_sink, .has_compression = true},
    {.extension = ".png", .make = make_png_sink},
    {.extension = ".npy", .make = make_npy_sink, .any_rank = true},
};

}  // namespace

std::string extension_of(const std::filesystem::path& path) {
  std::string extension = path.extension().string();
  for (char& c : extension) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  return extension;
}

SinkFactory sink_for(const std::filesystem::path& path, int rank, const SaveOptions& options) {
  const std::string name = path.string();
  const auto* format = std::ranges::find(kFormats, extension_of(path), &Format::extension);
  if (format == std::end(kFormats) || extension_of(path.stem()) == ".ome") {
    fail(Fault::usage, "{}: cannot write this format; end the name in .tif, .png or .npy", name);
  }
  if (rank != 2 && !format->any_rank) {
    fail(Fault::usage, "{}: the result has {} spatial axes, and {} takes 2; write .npy", name, rank,
         format->extension);
  }
  if (options.compression && !format->has_compression) {
    fail(Fault::usage, "{}: --compression is for TIFF; leave it out, or write .tif", name);
  }
  if (options.quality && options.compression != Compression::jpeg) {
    fail(Fault::usage, "--quality {}: this needs --compression jpeg", *options.quality);
  }
  if (options.quality && (*options.quality < 1 || *options.quality > 100)) {
    fail(Fault::usage, "--quality {}: give 1 to 100", *options.quality);
  }
  return format->make;
}

}  // namespace tilewise
