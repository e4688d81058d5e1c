#include "api/saving.hpp"
#include "cli/results.hpp"

namespace tilewise::cli {
namespace {

void run_infer(const Invocation& invocation, Console& console) {
  const Settings& settings = invocation.settings;
  const std::string& output = invocation.operands[2];
  const Image result = inferred(invocation);
  std::string flags;
  for (const auto& [name, value] : result.state().applied)
    flags +=
        name.ends_with("process") ? text(" ({}: {})", name, value) : text(" --{} {}", name, value);
  if (const std::vector<Index>& sides = result.state().padded; !sides.empty())
    flags += text(", and padding the image with zeros to {} pixels", join(sides, " x "));
  Resources resources = settings.resources;
  // Said once the plan is accepted, so that a refusal is the only line.
  resources.on_progress = [&](std::string_view stage, double fraction) {
    if (!flags.empty()) console.print_line("Applying" + std::exchange(flags, {}));
    console.progress(stage, fraction);
  };
  ProcessGroup& group = *invocation.group;
  if (output == kNoOperand) return print_scores(console, group, result, resources);
  print_run(console, group, output, result,
            save_distributed(group, result, output, settings.save, resources));
}

}  // namespace

Image inferred(const Invocation& invocation) {
  const Model model = Model::load(invocation.operands[0]);
  return inferred(model, invocation.operands[1], invocation.settings,
                  steps_of(invocation.settings));
}

Command infer_command() {
  using enum Option::Topic;
  return {
      .name = "infer",
      .summary = "Run a CNN over a whole image, without seams",
      .operands = {{"MODEL", "An ONNX file, or a bioimage.io zip, folder or YAML"},
                   {"IN", kInputHelp},
                   {"OUT", std::string(kOutputHelp) + ". For class scores: .json, .csv, or nothing",
                    kNoOperand}},
      .topics = {input, geometry, steps, tissue, network, objects, output, restart, resources,
                 trace},
      .examples =
          "  tilewise infer unet.onnx slide.svs mask.tif --rotate 30 --normalize unit --argmax "
          "--memory 512M\n"
          "  tilewise infer unet.onnx slide.ndpi mask.zarr --argmax --outlines mask.geojson "
          "--resume\n"
          "  tilewise infer nuclei.onnx slide.svs cells.tif --objects watershed --table cells.csv\n"
          "  tilewise infer resnet.onnx slide.svs --normalize imagenet --activation softmax\n"
          "  tilewise infer vit.onnx slide.svs features.zarr --mpp 0.5 --window 224 --tissue\n"
          "  tilewise infer nuclei.onnx cells.tif odds.npy --normalize standard --activation "
          "sigmoid",
      .run = run_infer,
      .runs_on_all_ranks = true};
}

}  // namespace tilewise::cli
