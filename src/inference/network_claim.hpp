#pragma once

#include "pipeline/job.hpp"
#include "plan/request.hpp"

namespace tilewise {

/// A network's share of its job's budgets: that of its device, and that of the host if they differ.
class NetworkClaim {
 public:
  /// `wanted` may take a search, so it is not called if the job cannot fit. The host's share is at
  /// least `min_host_bytes`.
  NetworkClaim(Job& job, Device& device, const MemoryLimit& minimum,
               const std::function<MemoryLimit()>& wanted, Index min_host_bytes = 0);

  /// Call it once the budgets are resolved.
  MemoryLimit granted() const {
    return {own_->granted, host_ != nullptr ? host_->granted : kUnlimited};
  }
  /// What a schedule leaves of the host's share.
  Index unused_by(const Schedule& schedule) const {
    return host_ != nullptr ? host_->granted - schedule.host_bytes : own_->granted - schedule.bytes;
  }

 private:
  const Claim* own_;
  const Claim* host_ = nullptr;
};

inline MemoryLimit memory_of(const Schedule& schedule) {
  return {schedule.bytes, schedule.host_bytes};
}

}  // namespace tilewise
