#include "stream/network_claim.hpp"

#include "stream/network_array.hpp"

namespace tilewise {

NetworkClaim::NetworkClaim(Job& job, Device& device, const Grant& least,
                           const std::function<Grant()>& wanted, Index least_on_host) {
  const bool is_apart = device.place() == Place::device;
  const Index bytes = is_apart ? least.bytes : std::max(least.bytes, least_on_host);
  Budget& budget = device.budget();
  const Grant most = budget.least() + bytes <= budget.limit() ? wanted() : Grant{0, 0};
  own_ = &budget.claim(bytes, std::min(most.bytes, budget.limit()), kNetworkWeight);
  if (!is_apart) return;
  host_ = &job.budget().claim(std::max(least.host_bytes, least_on_host),
                              std::min(most.host_bytes, job.budget().limit()), kNetworkWeight);
}

}  // namespace tilewise
