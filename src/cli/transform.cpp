#include "api/saving.hpp"
#include "cli/results.hpp"
#include "cli/steps.hpp"
#include "core/parse.hpp"
#include "transform/pipeline_file.hpp"

namespace tilewise::cli {
namespace {

// Labels are taken as a mask, so that one seed moves an image and its mask alike.
Image augmented(const Image& image, const Settings& settings) {
  Draw draw = read_pipeline(settings.augment).draw(settings.seed.value_or(0), 0, 0);
  const std::string drawn = draw.to_text();
  for (Step& step : draw.steps) inherit_sampling(step, settings.geometry);
  const Picture& picture = image.state().picture;
  Picture moved = naming(settings.augment.string(), [&] {
    return picture.info().labels ? draw.mask(picture.settled()) : draw.image(picture);
  });
  Image::State result = image.state().then(std::move(moved), draw.to_text()).state();
  result.applied.emplace_back("augment", drawn);
  return Image(std::make_shared<Image::State>(std::move(result)));
}

void run_transform(const Invocation& invocation, Console& console) {
  const Settings& settings = invocation.settings;
  const std::string& output = invocation.operands[1];
  Group& group = *invocation.group;
  const Image image = transformed(invocation.operands[0], settings, steps_of(settings));
  print_run(console, group, output, image,
            save_among(group, image, output, settings.save, settings.resources));
}

}  // namespace

Image transformed(const std::filesystem::path& input, const Settings& settings,
                  const std::vector<Step>& steps) {
  if (settings.seed && settings.augment.empty())
    fail(Fault::usage, "--seed {}: this chooses a draw of --augment; give that too",
         *settings.seed);
  Image image = Image::open(input, settings.open);
  if (settings.tissue) {
    Step skip{"skip_glass"};
    if (!settings.geometry.fill.empty()) skip.arguments.emplace("fill", settings.geometry.fill);
    image = image.apply(skip);
  }
  image = image.transform(settings.geometry);
  for (const Step& step : steps) image = image.apply(step);
  if (!settings.augment.empty()) image = augmented(image, settings);
  return guarding_inputs(image, settings);
}

Command transform_command() {
  using enum Option::Topic;
  return {
      .name = "transform",
      .summary = "Move, recolour, augment or convert an image",
      .operands = {{"IN", kInputHelp}, {"OUT", kOutputHelp}},
      .topics = {input, geometry, steps, tissue, augmentation, output, restart, resources, trace},
      .examples =
          "  tilewise transform slide.svs turned.tif --rotate 30 --expand --memory 128M\n"
          "  tilewise transform slide.svs small.png --mpp 8\n"
          "  tilewise transform movie.ome.tif nuclei.zarr --time 3 --channels DAPI\n"
          "  tilewise transform mask.tif turned-mask.tif --rotate 30 --labels --fill 255\n"
          "  tilewise transform slide.svs bent.tif --tissue --step elastic:20:grid=200 --step "
          "macenko\n"
          "  tilewise transform volume.npy tilted.npy --step rotate:20:axis=x --step blur:1.5\n"
          "  tilewise transform slide.svs sample.tif --augment pipeline.toml --seed 7",
      .run = run_transform,
      .takes_all_ranks = true};
}

}  // namespace tilewise::cli
