#pragma once

#include <cstdint>
#include <map>
#include <string>

/// What tests may see and set of the simulated GPU, while no job runs.
struct SimulatorProbe {
  std::int64_t uploaded_bytes = 0;
  std::int64_t downloaded_bytes = 0;
  std::int64_t pageable_bytes = 0;  ///< Those of either that were not in pinned memory.
  std::int64_t allocations = 0;
  std::int64_t queries = 0;  ///< Of cuDNN's heuristics.
  std::int64_t synchronizations = 0;
  std::int64_t allocated_bytes = 0;
  std::int64_t peak_bytes = 0;
  std::int64_t drains = 0;             ///< Waits for an event that left its stream without work.
  std::int64_t calls_to_failure = -1;  ///< If not negative, this many calls succeed, and one fails.
  std::map<std::string, std::int64_t> launches;  ///< By kernel, or by library.
  bool is_eager = false;                         ///< Streams may run ahead of what is waited for.
};
