#include "api/model/detect.hpp"

#include "cli/results.hpp"

namespace tilewise::cli {
namespace {

void run_detect(const Invocation& invocation, Console& console) {
  Settings settings = invocation.settings;
  settings.steps = steps_of(settings);
  const Model model = Model::load(invocation.operands[0]);
  const Image image = Image::open(invocation.operands[1], settings.open);
  const std::string& output = invocation.operands[2];
  print_detections(console, output, detect(model, image, settings, output, nullptr));
}

}  // namespace

Command detect_command() {
  using enum Option::Topic;
  return {.name = "detect",
          .summary = "Find boxes with a YOLO-style detector, in overlapping windows",
          .operands = {{"MODEL", "An ONNX file"},
                       {"IN", kInputHelp},
                       {"OUT", ".geojson, .csv, or .json for COCO"}},
          .topics = {input, geometry, steps, tissue, detection, resources, trace},
          .options = {"window", "overlap", "normalize", "mean", "std", "output", "precision",
                      "classes", "overwrite"},
          .examples =
              "  tilewise detect yolo.onnx scene.tif ships.geojson\n"
              "  tilewise detect yolo-obb.onnx scene.tif ships.csv --mpp 0.5m --score 0.4\n"
              "  tilewise detect FastestDet.onnx street.jpg boxes.json --names coco.names",
          .run = run_detect};
}

}  // namespace tilewise::cli
