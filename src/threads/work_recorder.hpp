#pragma once

#include "threads/task_graph.hpp"
#include "threads/thread_pool.hpp"

namespace tilewise {

/// Takes the thread pool's place for one thread, to time each piece of work alone and replay them
/// all on simulated workers. It must run the work that it is given before it returns.
class WorkRecorder {
 public:
  virtual ~WorkRecorder() = default;

  /// The calling thread's recorder, which is usually null.
  static WorkRecorder*& current() {
    thread_local WorkRecorder* recorder = nullptr;
    return recorder;
  }

  virtual void add_tasks(std::span<const TaskGraph::Access> accesses, int parts,
                         const std::function<void(int part, int worker)>& body) = 0;
  /// The caller waits for the tasks of all but the last `newest` calls of `add_tasks`.
  virtual void wait_for_all_but(Index newest) = 0;
  virtual void run_loop(Index count, const LoopBody& body) = 0;
};

}  // namespace tilewise
