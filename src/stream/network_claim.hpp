#pragma once

#include "core/job.hpp"
#include "plan/request.hpp"

namespace tilewise {

/// A network's share of its job's budgets: that of its device, and that of the host if they differ.
class NetworkClaim {
 public:
  /// `wanted` may take a search, so it is not asked if the job cannot fit. The host's share is at
  /// least `least_on_host`.
  NetworkClaim(Job& job, Device& device, const Grant& least, const std::function<Grant()>& wanted,
               Index least_on_host = 0);

  /// Known once the budgets are settled.
  Grant granted() const { return {own_->granted, host_ != nullptr ? host_->granted : kEndless}; }
  /// What a schedule leaves of the host's share.
  Index unused_by(const Schedule& schedule) const {
    return host_ != nullptr ? host_->granted - schedule.host_bytes : own_->granted - schedule.bytes;
  }

 private:
  const Claim* own_;
  const Claim* host_ = nullptr;
};

inline Grant needs_of(const Schedule& schedule) { return {schedule.bytes, schedule.host_bytes}; }

}  // namespace tilewise
