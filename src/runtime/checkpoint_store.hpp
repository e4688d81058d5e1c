#pragma once

#include <map>
#include <vector>

#include "pipeline/job.hpp"
#include "plan/schedule.hpp"
#include "platform/file.hpp"

namespace tilewise {

/// Scratch space whose stripes go to several files in turn, as the kernel lets only one thread at a
/// time write to a file. It begins as zeros.
class StripedFile {
 public:
  /// Fails unless there is room for `bytes`.
  StripedFile(const std::filesystem::path& folder, Index bytes, Index stripe_bytes, int files);

  void write(Index offset, std::span<const std::byte> bytes) const;
  void read(Index offset, std::span<std::byte> bytes) const;

 private:
  template <class Byte, class Visit>
  void for_each_stripe(Index offset, std::span<Byte> bytes, Visit visit) const;

  Index stripe_bytes_;
  std::vector<File> files_;
};

/// The tensors that passes store for later ones, in a device's memory or in scratch files.
class CheckpointStore {
 public:
  CheckpointStore(Job& job, Device& device, const Graph& graph, const Schedule& schedule,
                  int batch);

  /// Makes room for what this pass stores, and drops what no pass reads any more. With `clear`,
  /// pixels that are never written are 0.
  void begin_pass(int pass, bool clear);

  /// Returns a view of a whole tensor. Its data is null if the tensor is in a file.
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
  const std::vector<CheckpointedTensor>& checkpoints_;
  int batch_;
  std::shared_ptr<std::byte> memory_;
  std::map<int, StripedFile> files_;  // By node.
};

}  // namespace tilewise
