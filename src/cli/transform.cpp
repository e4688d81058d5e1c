#include "cli/results.hpp"

namespace tilewise::cli {
namespace {

void run_transform(const Invocation& invocation, Console& console) {
  const Settings& settings = invocation.settings;
  const std::string& output = invocation.operands[1];
  const Image result =
      Image::open(invocation.operands[0], settings.open).transform(settings.geometry);
  print_run(console, output, result, result.save(output, settings.save, settings.resources));
}

}  // namespace

Command transform_command() {
  using enum Option::Group;
  return {.name = "transform",
          .summary = "Crop, scale, flip, rotate or convert an image",
          .operands = {{"IN", "A TIFF, SVS, PNG, JPEG or .npy file"},
                       {"OUT", "A .tif, .png or .npy file"}},
          .groups = {input, geometry, output, resources},
          .examples =
              "  tilewise transform slide.svs turned.tif --rotate 30 --expand --memory 128M\n"
              "  tilewise transform slide.svs small.png --mpp 8\n"
              "  tilewise transform mask.tif turned-mask.tif --rotate 30 --labels --fill 255",
          .run = run_transform};
}

}  // namespace tilewise::cli
