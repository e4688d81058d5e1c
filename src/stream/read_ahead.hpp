#pragma once

#include "core/conveyor.hpp"
#include "core/job.hpp"
#include "plan/steps.hpp"

namespace tilewise {

/// Does the loads of one sweep on the pass's producers, before its steps come to them.
class ReadAhead {
 public:
  /// Fills the view of one of the graph's inputs.
  using Read = std::function<void(int input, const View& out)>;

  /// `boxes` are what each task makes in the sweep. All must outlive it.
  ReadAhead(Job& job, const Graph& graph, const Pass& pass, const std::vector<Box>& boxes,
            int batch, Read read);

  /// The pixels of the next load. They are valid until the next call.
  View take();

 private:
  std::optional<std::pair<int, Box>> next_load();

  const Graph& graph_;
  const Pass& pass_;
  const std::vector<Box>& boxes_;
  int batch_;
  Read read_;
  Steps steps_;
  std::vector<Buffer> buffers_;
  Index begun_ = 0;
  std::deque<View> queued_;
  Conveyor conveyor_;
};

}  // namespace tilewise
