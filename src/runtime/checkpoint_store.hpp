#pragma once

#include <map>

#include "pipeline/job.hpp"
#include "plan/schedule.hpp"
#include "runtime/striped_file.hpp"

namespace tilewise {

/// The tensors that passes leave for later ones, in a device's memory or in scratch files.
class CheckpointStore {
 public:
  CheckpointStore(Job& job, Device& device, const Graph& graph, const Schedule& schedule,
                  int batch);

  /// Makes room for what this pass stores, and drops what no pass reads any more. With `clear`,
  /// pixels that are never written are 0.
  void begin_pass(int pass, bool clear);

  /// All of a tensor, which has an address if it is in memory.
  View view_of(int node) const;

  // These two are for a tensor in a file. The views are in host memory.
  void write(int node, const View& pixels) const;
  void read(int node, const View& out) const;

 private:
  template <class Visit>
  void for_each_range(int node, const View& view, Visit visit) const;

  Job& job_;
  Device& device_;
  const Graph& graph_;
  const std::vector<CheckpointedTensor>& kept_;
  int batch_;
  std::shared_ptr<std::byte> memory_;
  std::map<int, StripedFile> files_;  // By node.
};

}  // namespace tilewise
