#include "inference/network_claim.hpp"

#include "inference/network_array.hpp"

namespace tilewise {

NetworkClaim::NetworkClaim(Job& job, Device& device, const MemoryLimit& minimum,
                           const std::function<MemoryLimit()>& wanted, Index min_host_bytes) {
  const bool is_apart = device.memory_space() == MemorySpace::device;
  const Index bytes = is_apart ? minimum.bytes : std::max(minimum.bytes, min_host_bytes);
  Budget& budget = device.budget();
  const MemoryLimit most =
      budget.min_bytes() + bytes <= budget.limit() ? wanted() : MemoryLimit{0, 0};
  own_ = &budget.claim(bytes, std::min(most.bytes, budget.limit()), kNetworkWeight);
  if (!is_apart) return;
  host_ = &job.budget().claim(std::max(minimum.host_bytes, min_host_bytes),
                              std::min(most.host_bytes, job.budget().limit()), kNetworkWeight);
}

}  // namespace tilewise
