#include "plan/halo_schedule.hpp"

#include "plan/checkpointing.hpp"

namespace tilewise {
namespace {

// Returns the part of a node that a rank computes, or for a reduction the part that it reduces.
Box block_for(const Graph& graph, int node, const Shard& shard) {
  const Graph::Node& own = graph.nodes[node];
  if (own.global && !graph.reduces(node)) return {};
  return shard.block_of(own.global ? graph.nodes[own.inputs[0]].extent : own.extent);
}

// Returns the part of a pass's block that needs no halo from another rank.
Box interior_of(const Graph& graph, const Pass& pass, const Shard& shard) {
  const Box block = pass.tasks[pass.leader].domain;
  std::vector<Box> finals(pass.tasks.size());
  const auto is_own = [&](int axis, Interval out) {
    finals[pass.leader] = block.with(axis, out);
    const std::vector<Box> boxes = pass.with_sources(graph, finals);
    return std::ranges::equal(pass.tasks, boxes, [&](const Task& task, const Box& read) {
      return task.kind != Task::Kind::fetch || read[axis].empty() ||
             intersect(read[axis], block_for(graph, task.node, shard)[axis]) == read[axis];
    });
  };
  Box box = block;
  for (const int a : kAxes) {
    Interval& span = box[a];
    while (!span.empty() && !is_own(a, {span.begin, span.begin + 1})) ++span.begin;
    while (!span.empty() && !is_own(a, span)) --span.end;
  }
  return box.empty() ? Box{} : box;
}

// Finds the tensors that have one reader and no halo on any rank. They are computed in the reader's
// pass, and never stored.
std::vector<bool> passing_tensors(const Graph& graph, const Shard& shard) {
  const std::vector<int> uses = count_uses(graph);
  std::vector<bool> passing(graph.nodes.size());
  for (int node = graph.input_count; node < std::ssize(graph.nodes); ++node)
    passing[node] = !graph.nodes[node].global && uses[node] == 1;
  for (const int result : graph.results) passing[result] = false;
  for (Shard each = {shard.grid, 0}; each.rank < shard.count(); ++each.rank) {
    const std::vector<Box> held = blocks_with_halos(graph, each);
    for (int node = 0; node < std::ssize(held); ++node)
      passing[node] = passing[node] && held[node] == block_for(graph, node, each);
  }
  return passing;
}

class HaloScheduler {
 public:
  HaloScheduler(const Graph& graph, const OutputRequest& wanted)
      : graph_(graph),
        wanted_(wanted),
        passing_(passing_tensors(graph, wanted.shard)),
        stored_(graph.nodes.size()),
        places_(graph.nodes.size()) {}

  PassOutline outline() && {
    for (int node = graph_.input_count; node < std::ssize(graph_.nodes); ++node) {
      if (passing_[node] || std::ranges::count(wanted_.known, node) > 0) continue;
      if (graph_.nodes[node].global && !graph_.reduces(node)) {
        outline_.last_globals.push_back(node);
      } else {
        add_pass(node);
      }
    }
    const std::vector<Box> held = blocks_with_halos(graph_, wanted_.shard);
    for (size_t i = 0; i < outline_.checkpoints.size(); ++i) {
      CheckpointedTensor& checkpoint = outline_.checkpoints[i];
      checkpoint.box = held[checkpoint.node];
      checkpoint.bytes = stored_bytes(graph_.nodes[checkpoint.node], checkpoint.box, wanted_.batch);
      checkpoint.offset = lowest_offset(std::span(outline_.checkpoints).first(i), checkpoint);
    }
    for (int peer = 0; peer < wanted_.shard.count(); ++peer) {
      if (peer != wanted_.shard.rank) add_halos({wanted_.shard.grid, peer});
    }
    return std::move(outline_);
  }

 private:
  // The graph's inputs are loaded as late as they can be.
  void store_inputs_of(int node) {
    for (const int input : graph_.nodes[node].inputs) {
      if (graph_.nodes[input].global || stored_[input]) continue;
      passing_[input] ? store_inputs_of(input) : add_pass(input);
    }
  }

  void add_pass(int node) {
    const Graph::Node& own = graph_.nodes[node];
    store_inputs_of(node);
    const auto number = static_cast<int>(outline_.passes.size());
    const Task last = {.kind = own.global ? Task::Kind::reduce : Task::Kind::keep,
                       .node = node,
                       .domain = block_for(graph_, node, wanted_.shard)};
    Pass& pass = outline_.passes.emplace_back(pass_for(graph_, {last}, stored_));
    for (Task& task : pass.tasks) {
      task.in_place = task.kind != Task::Kind::reduce && !passing_[task.node];
      if (task.kind == Task::Kind::fetch)
        outline_.checkpoints[places_[task.node]].last_pass = number;
    }
    pass.globals = std::exchange(outline_.last_globals, {});
    if (const Box interior = interior_of(graph_, pass, wanted_.shard); interior != last.domain)
      pass.interior = interior;
    if (own.global) return;
    stored_[node] = true;
    places_[node] = outline_.checkpoints.size();
    outline_.checkpoints.push_back({node, number, number});
  }

  // A peer's boxes are recomputed, as storing them for thousands of ranks would take tens of
  // megabytes.
  void add_halos(const Shard& peer) {
    const std::vector<Box> held = blocks_with_halos(graph_, peer);
    for (CheckpointedTensor& checkpoint : outline_.checkpoints) {
      const Halo halo = {
          peer.rank,
          intersect(block_for(graph_, checkpoint.node, wanted_.shard), held[checkpoint.node]),
          intersect(block_for(graph_, checkpoint.node, peer), checkpoint.box)};
      if (!halo.sent.empty() || !halo.received.empty()) checkpoint.halos.push_back(halo);
    }
  }

  const Graph& graph_;
  const OutputRequest& wanted_;
  PassOutline outline_;
  std::vector<bool> passing_;  // By node, as are the next two.
  std::vector<bool> stored_;
  std::vector<size_t> places_;  // Among the kept tensors.
};

}  // namespace

std::vector<Box> blocks_with_halos(const Graph& graph, const Shard& shard) {
  std::vector<Box> held;
  for (int node = 0; node < std::ssize(graph.nodes); ++node) {
    const Box block = held.emplace_back(block_for(graph, node, shard));
    const std::vector<int>& inputs = graph.nodes[node].inputs;
    for (size_t i = 0; i < inputs.size(); ++i)
      held[inputs[i]] = hull(held[inputs[i]], required_box(graph, node, i, block));
  }
  return held;
}

PassOutline outline_with_halos(const Graph& graph, const OutputRequest& wanted) {
  ensure(graph.outputs.empty(), "a graph that runs by layers has only results");
  return HaloScheduler(graph, wanted).outline();
}

void trim_interior(const Extent& tile, Pass& pass) {
  Box& box = pass.interior.value();
  const Box& block = pass.tasks[pass.leader].domain;
  for (const int a : kAxes) {
    const Index first = block[a].begin;
    box[a].begin = first + round_up(box[a].begin - first, tile[a]);
    if (box[a].end < block[a].end) box[a].end -= floor_mod(box[a].end - first, tile[a]);
  }
  if (2 * box.volume() <= block.volume()) box = {};
}

}  // namespace tilewise
