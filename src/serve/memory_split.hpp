#pragma once

#include "commands/command_options.hpp"

namespace tilewise::serve {

/// How a server divides its budgets. Each part has its own, so that none can starve another.
struct MemorySplit {
  /// The resources state the memory and the threads, and the options the devices, by their numbers.
  /// Fails if the memory is too small.
  MemorySplit(const Resources& all, const ServeOptions& options);

  Index connections;
  Index requests;
  Resources models;
  std::map<std::string, Index> gpus;  ///< For the models.
  Resources jobs;
};

}  // namespace tilewise::serve
