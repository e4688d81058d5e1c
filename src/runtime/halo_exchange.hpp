#pragma once

#include "distributed/comm_thread.hpp"
#include "runtime/checkpoint_store.hpp"

namespace tilewise {

/// Fills the halos of checkpointed tensors from the ranks that computed those pixels, in parallel
/// with the layers.
class HaloExchange {
 public:
  HaloExchange(Job& job, Device& device, ProcessGroup& group, const Schedule& schedule,
               const CheckpointStore& tensors);

  /// Sends what the previous pass has computed, and waits for the tensors whose memory this pass
  /// may reuse. The device's queue must be idle.
  void begin_pass(int pass);
  /// Waits for the halos of all that a pass reads.
  void wait_for(const Pass& pass);
  void wait() { comm_thread_.wait(); }

 private:
  void exchange(const CheckpointedTensor& checkpoint);

  Job& job_;
  Device& device_;
  ProcessGroup& group_;
  const Schedule& schedule_;
  const CheckpointStore& tensors_;
  Buffer buffer_;
  std::map<int, Index> tasks_;  // By node.
  CommThread comm_thread_;
};

}  // namespace tilewise
