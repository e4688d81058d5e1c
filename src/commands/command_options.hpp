#pragma once

#include "api/option_table.hpp"
#include "commands/service_options.hpp"
#include "train/distributed/grid.hpp"

// The options that only the command line has: those of serving, load tests and distributed
// training.

namespace tilewise {

struct CommandSettings : Settings {
  std::optional<int> ranks;
  std::filesystem::path cluster;
  std::optional<RankGrid> grid;
  Credentials credentials;
  ServeOptions serve;
  LoadOptions load;
  CapacityOptions capacity;
};

enum class CommandTopic { ranks, grid, service, load, capacity, chart, credentials };

struct CommandOption : OptionSyntax<CommandSettings, CommandTopic> {
  bool repeats = false;  ///< It may be given several times, and the values accumulate.
};

std::span<const CommandOption> command_options();

}  // namespace tilewise
