#include "cli/results.hpp"

namespace tilewise::cli {
namespace {

void run_info(const Invocation& invocation, Console& console) {
  const std::string& path = invocation.operands[0];
  print_info(console, path, Image::open(path, invocation.settings.open));
}

}  // namespace

Command info_command() {
  return {.name = "info",
          .summary = "Show an image's axes, spacing, levels, tiling, codec and channels",
          .operands = {{"IN", kInputHelp}},
          .topics = {Option::Topic::input, Option::Topic::resources},
          .examples =
              "  tilewise info slide.svs\n"
              "  tilewise info cells.h5:/raw\n"
              "  tilewise info volume.npy --axes zyx --json",
          .run = run_info};
}

}  // namespace tilewise::cli
