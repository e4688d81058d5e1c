#pragma once

#include "core/array.hpp"
#include "core/job.hpp"
#include "plan/steps.hpp"
#include "stream/ring.hpp"

namespace tilewise {

/// Runs a schedule on a device, as far as each call needs.
class Executor {
 public:
  /// For each of the graph's inputs, a started float32 reader of Order::any for each sample.
  using Inputs = std::vector<std::vector<Reader*>>;

  /// Prepares the weights. All arguments must outlive the executor. The statistics of finished
  /// passes go into `notes`, and a pass whose statistics are there is not run.
  Executor(Job& job, Device& device, const Graph& graph, const Schedule& schedule, Inputs inputs,
           Notes notes = {});

  struct Piece {
    int output = 0;
    View pixels;  ///< In host memory, for all samples, and valid until the next call.
  };
  /// The next rows of an output: strip by strip, each from top to bottom. Nothing after the last.
  std::optional<Piece> next();
  /// Makes `next` go on with this part of a later strip of the last pass.
  void skip_to(Index strip, const Box& part);

  struct Work {
    Index rows = 0;
    Index pixels = 0;
  };
  /// What each node has computed so far, for one sample.
  const std::vector<Work>& work() const { return work_; }

 private:
  const Pass& pass() const { return schedule_.passes[pass_]; }
  void reach_last_pass();
  void begin_pass();
  void begin_strip(Index strip, const std::optional<Box>& part = {});
  bool recall_statistics();
  void note_statistics();
  std::optional<Piece> run(const Step& step);
  void load(int input, const View& staging, const View& ring);
  std::vector<View> inputs_for(const Task& task, const Box& box) const;
  View global_view(int node) const;
  View staging_view(int task, const Box& box) const;

  Job& job_;
  Device& device_;
  const Graph& graph_;
  const Schedule& schedule_;
  Inputs inputs_;
  Notes notes_;
  int batch_;
  std::vector<std::unique_ptr<Kernel>> kernels_;     // By node.
  std::vector<std::shared_ptr<std::byte>> globals_;  // By node.
  std::vector<Work> work_;
  std::shared_ptr<std::byte> workspace_;

  // The current pass and strip. The vectors are by task.
  Index pass_ = -1;
  Index strip_ = -1;
  std::shared_ptr<std::byte> ring_memory_;
  std::vector<Buffer> staging_;
  std::vector<Box> boxes_;
  std::vector<Ring> rings_;
  std::optional<Steps> steps_;
};

}  // namespace tilewise
