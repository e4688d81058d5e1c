#include "api/calibrate.hpp"
#include "cli/command.hpp"
#include "core/fail.hpp"
#include "core/machine.hpp"
#include "core/timings.hpp"

namespace tilewise::cli {
namespace {

void run_tune(const Invocation& invocation, Console& console) {
  const bool has_model = invocation.operands[0] != kNoOperand;
  if (has_model && invocation.operands[1] == kNoOperand)
    fail(Fault::usage,
         "IN is missing: layers are timed for an image's size; name one after the model");
  const Index count = tune_machine(has_model ? std::optional(inferred(invocation)) : std::nullopt,
                                   invocation.settings.resources);
  const double seconds = console.seconds_elapsed();
  if (console.wants_json()) {
    console.print_json("{" +
                       text(R"("version":1,"new_timings":{},"seconds":{},"peak_bytes":{})", count,
                            seconds, peak_resident_bytes()) +
                       "}");
  }
  console.say(text("{} in {} s. Runs will plan from {}.",
                   has_model ? text("Made {} new timings", count) : "Calibrated", fixed(seconds, 1),
                   Timings::root().string()));
}

}  // namespace

Command tune_command() {
  using enum Option::Group;
  return {
      .name = "tune",
      .summary = "Measure this machine, or a model's layers on it, for faster plans",
      .operands = {{"MODEL", "An ONNX file. With none, only the machine is calibrated", kNoOperand},
                   {"IN", "An input like those that it will get", kNoOperand}},
      .groups = {input, geometry, steps, tissue, network, resources},
      .examples =
          "  tilewise tune\n"
          "  tilewise tune unet.onnx slide.svs --memory 512M\n"
          "  tilewise tune resnet.onnx slide.svs --window 224 --policy all",
      .run = run_tune};
}

}  // namespace tilewise::cli
