#include "plan/checkpointing.hpp"

#include <cmath>

#include "plan/pass_cost.hpp"

namespace tilewise {
namespace {

// Chooses between storing and recomputing. After each pass in turn, every tensor that it computed
// and that a later pass reads is either stored, or left to be recomputed from stored ones.
class CheckpointChooser {
 public:
  CheckpointChooser(const Graph& graph, const PlanRequest& request, std::span<const double> seconds,
                    Index memory)
      : graph_(graph),
        request_(request),
        wanted_(request.wanted),
        seconds_(seconds),
        memory_(memory),
        footprints_(required_boxes(graph, wanted_)),
        stages_(stages_of(graph, wanted_)),
        last_(last_pass(graph, stages_)),
        stored_(graph.nodes.size()) {}

  std::vector<CheckpointedTensor> choose() && {
    for (pass_ = 0; pass_ < last_; ++pass_) {
      const std::vector<bool> now = upstream_of(graph_, ends(pass_, pass_), stored_);
      const std::vector<bool> later = upstream_of(graph_, ends(pass_ + 1, last_), stored_);
      for (CheckpointedTensor& checkpoint : checkpoints_) {
        if (now[checkpoint.node] || later[checkpoint.node]) checkpoint.last_pass = pass_;
      }
      share_ = pass_ + 1 == last_ ? share_of_outputs() : 1;
      settled_.assign(graph_.nodes.size(), false);
      std::vector<bool> at_hand(now.size());
      std::transform(now.begin(), now.end(), stored_.begin(), at_hand.begin(), std::logical_or{});
      const std::vector<bool> read = upstream_of(graph_, ends(pass_ + 1, last_), at_hand);
      for (int node = 0; node < std::ssize(graph_.nodes); ++node) {
        if (now[node] && read[node]) settle(node);
      }
    }
    const std::vector<bool> read = upstream_of(graph_, ends(last_, last_), stored_);
    for (CheckpointedTensor& checkpoint : checkpoints_)
      checkpoint.last_pass = read[checkpoint.node] ? last_ : checkpoint.last_pass;
    return std::move(checkpoints_);
  }

 private:
  // The tensors that these passes reduce or emit.
  std::vector<int> ends(int first, int last) const {
    std::vector<int> nodes = last == last_ ? graph_.outputs : std::vector<int>();
    for (int i = 0; i < std::ssize(stages_); ++i) {
      if (graph_.reduces(i) && first < stages_[i] && stages_[i] <= last + 1)
        std::ranges::copy(graph_.nodes[i].inputs, std::back_inserter(nodes));
    }
    return nodes;
  }

  double share_of_outputs() const {
    if (std::ranges::max(stages_) > last_) return 1;  // A reduction takes all pixels.
    const Index own = volume(graph_.nodes[graph_.outputs.front()].extent) / wanted_.shard.count();
    return std::min(
        static_cast<double>(wanted_.regions.front().volume()) / static_cast<double>(own), 1.0);
  }

  Index bytes_of(int node) const {
    return stored_bytes(graph_.nodes[node], footprints_[node], wanted_.batch);
  }

  // Places a tensor at the lowest free offset in memory, or else in a scratch file.
  std::optional<CheckpointedTensor> place(int node) const {
    CheckpointedTensor fresh = {node, pass_, pass_, footprints_[node], bytes_of(node)};
    const Index offset = lowest_offset(checkpoints_, fresh);
    if (offset + fresh.bytes <= memory_) fresh.offset = offset;
    Index spilled = fresh.bytes;
    for (const CheckpointedTensor& checkpoint : checkpoints_)
      spilled += checkpoint.offset || checkpoint.last_pass < pass_ ? 0 : checkpoint.bytes;
    return fresh.offset || spilled <= request_.scratch_bytes ? std::optional(fresh) : std::nullopt;
  }

  double seconds_to_read(const CheckpointedTensor& checkpoint) const {
    return share_ * static_cast<double>(bytes_of(checkpoint.node)) *
           seconds_to_fetch(request_, checkpoint.offset.has_value());
  }

  double seconds_to_keep(int node) const {
    const std::optional<CheckpointedTensor> checkpoint =
        node < graph_.input_count ? std::nullopt : place(node);
    if (!checkpoint) return HUGE_VAL;
    return seconds_to_read(*checkpoint) +
           static_cast<double>(bytes_of(node)) *
               tilewise::seconds_to_keep(request_, checkpoint->offset.has_value());
  }

  // Returns the time to recompute a node, with each input that is not yet available obtained in the
  // cheapest way.
  double seconds_to_repeat(int node) const {
    std::vector<double> best(node + 1);
    for (const CheckpointedTensor& checkpoint : checkpoints_) {
      if (checkpoint.node < node && !settled_[checkpoint.node])
        best[checkpoint.node] = seconds_to_read(checkpoint);
    }
    const std::vector<bool> wanted = upstream_of(graph_, {node}, stored_);
    for (int i = 0; i <= node; ++i) {
      if (!wanted[i] || settled_[i] || stored_[i]) continue;
      best[i] = share_ * seconds_[i];
      for (const int input : graph_.nodes[i].inputs) best[i] += best[input];
      if (i < node) best[i] = std::min(best[i], seconds_to_keep(i));
    }
    return best[node];
  }

  void settle(int node) {
    if (settled_[node] || graph_.nodes[node].global) return;
    if (!stored_[node] && seconds_to_keep(node) < seconds_to_repeat(node)) {
      checkpoints_.push_back(*place(node));
      stored_[node] = true;
    }
    settled_[node] = true;
    if (stored_[node]) return;
    for (const int input : graph_.nodes[node].inputs) settle(input);
  }

  const Graph& graph_;
  const PlanRequest& request_;
  const OutputRequest& wanted_;
  std::span<const double> seconds_;
  Index memory_;
  std::vector<Box> footprints_;
  std::vector<int> stages_;
  int last_;  // The index of the last pass.
  std::vector<CheckpointedTensor> checkpoints_;
  std::vector<bool> stored_;   // By node: it is among `checkpoints_`.
  std::vector<bool> settled_;  // By node: later passes are sure to have it.
  int pass_ = 0;
  double share_ = 1;  // The fraction of each tensor that the next pass needs.
};

}  // namespace

Index lowest_offset(std::span<const CheckpointedTensor> earlier, const CheckpointedTensor& fresh) {
  std::vector<Interval> taken;
  for (const CheckpointedTensor& checkpoint : earlier) {
    if (checkpoint.offset && checkpoint.last_pass >= fresh.first_pass)
      taken.push_back({*checkpoint.offset, *checkpoint.offset + checkpoint.bytes});
  }
  std::ranges::sort(taken, {}, &Interval::begin);
  Index offset = 0;
  for (const Interval& block : taken) {
    if (offset + fresh.bytes > block.begin) offset = std::max(offset, block.end);
  }
  return offset;
}

std::vector<CheckpointedTensor> choose_checkpoints(const Graph& graph, const PlanRequest& request,
                                                   std::span<const double> seconds, Index memory) {
  return CheckpointChooser(graph, request, seconds, memory).choose();
}

}  // namespace tilewise
