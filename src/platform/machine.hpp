#pragma once

#include <bitset>
#include <filesystem>
#include <string>

#include "base/box.hpp"

// What the operating system says about the machine and this process. Container limits apply.

namespace tilewise {

using CoreSet = std::bitset<1024>;

/// The data caches that one core reads through, in bytes.
struct CacheSizes {
  Index l1 = 0;
  Index l2 = 0;
  Index l3 = 0;  ///< Other cores and processes share it.
};

/// Returns the sizes, limited to the range in which the kernels' blocking has been tested.
const CacheSizes& cache_sizes();
/// Makes the process assume another machine's caches. No Job may be running.
void set_cache_sizes(const CacheSizes& sizes);

std::string processor_name();
/// Returns this process's affinity mask.
CoreSet allowed_cores();
int available_cores();

Index available_memory();
Index resident_bytes();
Index peak_resident_bytes();
/// Makes malloc return large blocks to the system as they are freed. This affects the whole
/// process.
void configure_malloc();
/// Makes malloc return all of its free pages now.
void trim_heap();

/// Returns the kernel's ID of the calling thread. For the main thread it is the process ID.
int thread_id();
/// Returns the path of the running executable, or an empty one.
std::filesystem::path program_path();
/// Whether a process's standard input is a terminal, or cannot be examined.
bool may_read_terminal(int process_id);
/// Waits up to a second for the reader of a pipe to take all that has been written to it.
void drain_pipe(int descriptor);

}  // namespace tilewise
