#include "backend/cpu/prefault.hpp"

namespace tilewise::cpu {

void prefault(const Job& job, const Buffer& buffer) {
  constexpr Index kPage = 4 * kKiB;
  constexpr Index kShare = 4 * kMiB;
  job.parallel_for(ceil_div(buffer.size(), kShare), [&](Index share, int) {
    const Index end = std::min((share + 1) * kShare, buffer.size());
    for (Index at = share * kShare; at < end; at += kPage) buffer.data()[at] = std::byte{};
  });
}

Buffer allocate_prefaulted(Job& job, Index bytes) {
  Buffer buffer = job.budget().allocate(bytes);
  prefault(job, buffer);
  return buffer;
}

}  // namespace tilewise::cpu
