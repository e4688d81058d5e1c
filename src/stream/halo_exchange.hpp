#pragma once

#include "core/courier.hpp"
#include "stream/kept_tensors.hpp"

namespace tilewise {

/// Fills the halos of kept tensors from the ranks that made those pixels, beside the layers.
class HaloExchange {
 public:
  HaloExchange(Job& job, Device& device, Group& group, const Schedule& schedule,
               const KeptTensors& tensors);

  /// Sends off what the pass before has made, and waits for the tensors whose memory this one may
  /// take. The device's queue must be idle.
  void begin_pass(int pass);
  /// Waits for the halos of all that a pass reads.
  void wait_for(const Pass& pass);
  void wait() { courier_.wait(); }

 private:
  void exchange(const Kept& kept);

  Job& job_;
  Device& device_;
  Group& group_;
  const Schedule& schedule_;
  const KeptTensors& tensors_;
  Buffer buffer_;
  std::map<int, Index> errands_;  // By node.
  Courier courier_;
};

}  // namespace tilewise
