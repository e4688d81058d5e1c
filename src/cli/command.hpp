#pragma once

#include <string>
#include <vector>

#include "api/option_table.hpp"
#include "cli/console.hpp"
#include "tilewise/image.hpp"

namespace tilewise::cli {

inline constexpr const char* kInputHelp =
    "A TIFF, slide, Zarr, FILE.h5:/DATASET, NIfTI, PNG, JPEG, PPM or .npy";
inline constexpr const char* kOutputHelp =
    ".tif, .ome.tif, .zarr, .h5[:/DATASET], .nii[.gz], .png, .jpg or .npy";

/// Stands for an operand that was left out.
inline constexpr const char* kNoOperand = "-";

struct Invocation;

/// A subcommand. Each has a file of its own.
struct Command {
  struct Operand {
    std::string name;
    std::string help;
    std::string fallback;  ///< Empty if it must be given.
  };

  std::string name;
  std::string summary;
  std::vector<Operand> operands;
  std::vector<Option::Group> groups;
  std::string examples;
  void (*run)(const Invocation&, Console&);
};

struct Invocation {
  Command command;
  std::vector<std::string> operands;
  Settings settings;
  bool json = false;
  bool quiet = false;
};

Command demo_command();
Command info_command();
Command transform_command();
Command infer_command();
Command plan_command();
Command train_command();
Command tune_command();

/// The lazy result of the model and the input that the first two operands name.
Image inferred(const Invocation& invocation);

/// Nothing if it printed help or the version instead. Throws Fault::usage.
std::optional<Invocation> parse(int argc, const char* const* argv);

/// The whole program. Returns its exit status.
int run(int argc, const char* const* argv);

}  // namespace tilewise::cli
