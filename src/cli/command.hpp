#pragma once

#include <string>
#include <vector>

#include "cli/console.hpp"
#include "commands/command_options.hpp"
#include "commands/commands.hpp"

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
  /// A positional argument.
  struct Operand {
    std::string name;
    std::string help;
    std::string default_value;  ///< Empty if it must be given.
    bool is_repeated = false;   ///< It takes many values. Only one of the last two operands may.
  };

  std::string name;  ///< It may be two words, as in "batch infer".
  std::string summary;
  std::vector<Operand> operands;
  std::vector<Option::Topic> topics;      ///< The groups of options that it accepts.
  std::vector<std::string_view> options;  ///< Those that it accepts of other groups.
  std::vector<CommandTopic> command_topics;
  std::string examples;
  void (*run)(const Invocation&, Console&);
  bool runs_on_all_ranks = false;  ///< If false, only MPI rank 0 runs it.
};

struct Invocation {
  Command command;
  std::vector<std::string> operands;
  CommandSettings settings;
  bool json = false;
  bool quiet = false;
  ProcessGroup* group = &ProcessGroup::self();
};

Command demo_command();
Command info_command();
Command transform_command();
Command infer_command();
Command detect_command();
Command compare_command();
Command plan_command();
Command train_command();
Command tune_command();
Command batch_transform_command();
Command batch_infer_command();
Command serve_command();
Command load_command();
Command capacity_command();

/// Returns the lazy output of the model in the first operand, for the image in the second.
Image inferred(const Invocation& invocation);

/// Returns nothing if it printed help or the version instead. Throws ErrorKind::usage.
std::optional<Invocation> parse(int argc, const char* const* argv);

/// The whole program. Returns its exit status.
int run(int argc, const char* const* argv);

}  // namespace tilewise::cli
