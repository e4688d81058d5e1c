#include "api/saving.hpp"
#include "cli/results.hpp"

namespace tilewise::cli {
namespace {

void run_transform(const Invocation& invocation, Console& console) {
  const Settings& settings = invocation.settings;
  const std::string& output = invocation.operands[1];
  ProcessGroup& group = *invocation.group;
  const Image image = transformed(invocation.operands[0], output, settings, steps_of(settings));
  print_run(console, group, output, image,
            save_distributed(group, image, output, settings.save, settings.resources));
}

}  // namespace

Command transform_command() {
  using enum Option::Topic;
  return {.name = "transform",
          .summary = "Move, recolour, augment or convert an image",
          .operands = {{"IN", kInputHelp}, {"OUT", kOutputHelp}},
          .topics = {input, geometry, steps, tissue, augmentation, objects, output, restart,
                     resources, trace},
          .examples =
              "  tilewise transform slide.svs turned.tif --rotate 30 --expand --memory 128M\n"
              "  tilewise transform slide.svs small.png --mpp 8\n"
              "  tilewise transform movie.ome.tif nuclei.zarr --time 3 --channels DAPI\n"
              "  tilewise transform mask.tif turned-mask.tif --rotate 30 --labels --fill 255\n"
              "  tilewise transform slide.svs bent.tif --tissue --step elastic:20:grid=200 --step "
              "macenko\n"
              "  tilewise transform mask.zarr cells.zarr --objects components --table cells.csv\n"
              "  tilewise transform volume.npy tilted.npy --step rotate:20:axis=x --step blur:1.5\n"
              "  tilewise transform slide.svs sample.tif --augment pipeline.toml --seed 7",
          .run = run_transform,
          .runs_on_all_ranks = true};
}

}  // namespace tilewise::cli
