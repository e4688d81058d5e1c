#include "machine.hpp"

#include <cstdio>
#include <fstream>
#include <iomanip>
#include <utility>

namespace tilewise::cuda {
namespace {

// An address is this bit, which no mapped address has, a block's number, and an offset.
constexpr Address kDeviceBit = Address{1} << 62;
constexpr int kOffsetBits = 36;

std::vector<std::byte>& block_of(Address address) {
  const Address number = (address ^ kDeviceBit) >> kOffsetBits;
  expect(number < Machine::get().blocks.size(), "an address is not of the GPU");
  return Machine::get().blocks[number];
}

[[gnu::destructor]] void write_counts() {
  const char* path = std::getenv("SIMULATED_COUNTS");
  if (path == nullptr) return;
  const SimulatorProbe& probe = Machine::get().probe;
  std::ofstream file(path);
  file << R"({"uploaded_bytes": )" << probe.uploaded_bytes << R"(, "downloaded_bytes": )"
       << probe.downloaded_bytes << R"(, "allocations": )" << probe.allocations
       << R"(, "queries": )" << probe.queries << R"(, "synchronizations": )"
       << probe.synchronizations << R"(, "launches": {)";
  for (const char* comma = ""; const auto& [name, count] : probe.launches)
    file << std::exchange(comma, ", ") << std::quoted(name) << ": " << count;
  file << "}}\n";
}

}  // namespace

thread_local int contexts = 0;

void expect(bool holds, const char* what) {
  if (holds) return;
  std::fprintf(stderr, "simulated GPU: %s\n", what);
  std::abort();
}

void* host_pointer(Address address, Index bytes) {
  std::vector<std::byte>& block = block_of(address);
  const auto offset = static_cast<Index>(address % (Address{1} << kOffsetBits));
  expect(offset + bytes <= std::ssize(block),
         "an access is outside its allocation, or after its end");
  return block.data() + offset;
}

Machine& Machine::get() {
  static auto& machine = *new Machine;
  return machine;
}

bool Machine::is_set(std::string_view setting) {
  const char* given = std::getenv("SIMULATED_GPU");
  return given != nullptr && setting == given;
}

Address Machine::allocate(Index bytes) {
  blocks.emplace_back(is_dry ? 1 : bytes, kPoison);
  sizes.push_back(bytes);
  ++probe.allocations;
  probe.peak_bytes = std::max(probe.peak_bytes, probe.allocated_bytes += bytes);
  return kDeviceBit | (blocks.size() - 1) << kOffsetBits;
}

void Machine::release(Address address) {
  expect(host_pointer(address, 1) == block_of(address).data(), "what is freed was not allocated");
  probe.allocated_bytes -= sizes[&block_of(address) - blocks.data()];
  block_of(address) = std::vector<std::byte>();
}

CUstream_st& Machine::stream(CUstream handle) {
  return handle != nullptr ? *handle : streams.front();
}

void Machine::run_until(CUstream_st& stream, Index done) {
  for (; stream.done < done; ++stream.done) {
    if (!is_dry) stream.pending.front()();
    stream.pending.pop_front();
  }
}

void Machine::drain_all() {
  for (CUstream_st& each : streams) drain(each);
}

void Machine::run_some() {
  for (size_t i = 0; i < streams.size() && probe.is_eager; ++i) {
    if (!streams[i].pending.empty() && random() % 4 == 0)
      run_until(streams[i], streams[i].done + 1);
  }
}

}  // namespace tilewise::cuda

extern "C" [[gnu::visibility("default")]] SimulatorProbe* simulator_probe() {
  return &tilewise::cuda::Machine::get().probe;
}
