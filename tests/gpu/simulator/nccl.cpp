// Ranks meet through files, whose names begin with their unique id.

#if __has_include(<nccl.h>)
#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <thread>

#include "machine.hpp"

#pragma GCC visibility push(default)
#include <nccl.h>
#pragma GCC visibility pop

using namespace tilewise;
using namespace tilewise::cuda;

struct ncclComm {
  std::string letter(Index call, int from, int to) const {
    return id + "." + std::to_string(call) + "." + std::to_string(from) + "." + std::to_string(to);
  }

  std::string id;
  int size = 0;
  int rank = 0;
  Index calls = 0;
};

namespace {

void add_up(const ncclComm& ring, Index number, std::span<float> values) {
  const auto bytes = static_cast<std::streamsize>(values.size_bytes());
  for (int peer = 0; peer < ring.size; ++peer) {
    const std::string path = ring.letter(number, ring.rank, peer);
    std::ofstream(path + ".new").write(reinterpret_cast<const char*>(values.data()), bytes);
    std::filesystem::rename(path + ".new", path);
  }
  std::ranges::fill(values, 0);
  std::vector<float> part(values.size());
  for (int peer = 0; peer < ring.size; ++peer) {
    const std::string path = ring.letter(number, peer, ring.rank);
    while (!std::filesystem::exists(path)) std::this_thread::yield();
    expect(std::filesystem::file_size(path) == values.size_bytes(), "ranks add different counts");
    std::ifstream(path).read(reinterpret_cast<char*>(part.data()), bytes);
    std::filesystem::remove(path);
    std::ranges::transform(values, part, values.begin(), std::plus{});
  }
}

}  // namespace

const char* ncclGetErrorString(ncclResult_t /*result*/) { return "a simulated failure"; }

ncclResult_t ncclGetUniqueId(ncclUniqueId* id) {
  const std::string path = std::filesystem::temp_directory_path() / "nccl";
  std::snprintf(id->internal, sizeof id->internal, "%s%d", path.c_str(), getpid());
  return ncclSuccess;
}

ncclResult_t ncclCommInitRank(ncclComm_t* ring, int size, ncclUniqueId id, int rank) {
  return call(ncclInternalError, [&](Machine&) { *ring = new ncclComm{id.internal, size, rank}; });
}

ncclResult_t ncclCommAbort(ncclComm_t ring) {
  delete ring;
  return ncclSuccess;
}

ncclResult_t ncclAllReduce(const void* from, void* to, size_t count, ncclDataType_t type,
                           ncclRedOp_t operation, ncclComm_t ring, cudaStream_t stream) {
  return call(ncclInternalError, [&](Machine& machine) {
    expect(from == to && type == ncclFloat32 && operation == ncclSum, "this sum is not simulated");
    machine.stream(stream).pending.emplace_back([=, number = ring->calls++] {
      void* values = host_pointer(address_of(to), static_cast<Index>(count * sizeof(float)));
      add_up(*ring, number, {static_cast<float*>(values), count});
    });
  });
}
#endif
