#pragma once

#include <cstdint>

/// What tests may see and set of the simulated GPU, while no job runs.
struct SimulatorProbe {
  std::int64_t uploaded_bytes = 0;
  std::int64_t downloaded_bytes = 0;
  std::int64_t pageable_copies = 0;
  std::int64_t allocated_bytes = 0;
  std::int64_t peak_bytes = 0;
  std::int64_t drains = 0;             ///< Waits for an event that left its stream without work.
  std::int64_t calls_to_failure = -1;  ///< If not negative, this many calls succeed, and one fails.
  std::uint64_t launched = 0;          ///< A bit for each kernel.
  bool is_eager = false;               ///< Streams may run ahead of what is waited for.
};
