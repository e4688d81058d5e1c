#include "backend/cpu/resident.hpp"

namespace tilewise::cpu {

Buffer allocate_resident(Job& job, Index bytes) {
  constexpr Index kPage = 4 * kKiB;
  constexpr Index kShare = 4 * kMiB;
  Buffer buffer = job.budget().allocate(bytes);
  job.parallel_for(ceil_div(bytes, kShare), [&](Index share, int) {
    const Index end = std::min((share + 1) * kShare, bytes);
    for (Index at = share * kShare; at < end; at += kPage) buffer.data()[at] = std::byte{};
  });
  return buffer;
}

}  // namespace tilewise::cpu
