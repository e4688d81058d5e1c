#include "runtime/process_groups.hpp"

#include "backend/common/pixel_loss.hpp"
#include "backend/common/statistics.hpp"

namespace tilewise {
namespace {

using Rows = std::vector<double>;  // Partial results, one after another.

bool adds_up(const Graph::Node& node) {
  const auto* pool = node.as<GlobalPool>();
  return pool != nullptr ? pool->kind != GlobalPool::Kind::maximum
                         : node.as<GlobalArgMax>() == nullptr;
}

// Makes the first row stand for both.
void merge_rows(const Graph::Node& node, double* first, const double* second) {
  const bool is_peak = node.as<GlobalArgMax>() != nullptr;
  const bool is_sum = adds_up(node);
  const int half = node.channels / 2;
  for (int c = 0; c < (is_peak ? half : node.channels); ++c) {
    if (is_peak) {
      update_argmax(second[c], second[half + c], first[c], first[half + c]);
    } else if (is_sum) {
      first[c] += second[c];
    } else if (second[c] > first[c] || std::isnan(second[c])) {
      first[c] = second[c];
    }
  }
}

// Leaves one row of each of `count` equal runs.
Rows merged(const Graph::Node& node, const Rows& rows, Index count) {
  const Index run = std::ssize(rows) / count;
  Rows result;
  for (auto first = rows.begin(); first != rows.end(); first += run) {
    const auto own = result.insert(result.end(), first, first + node.channels);
    for (Index at = node.channels; at < run; at += node.channels)
      merge_rows(node, &*own, &first[at]);
  }
  return result;
}

void append_values(const Graph::Node& node, double* row, Index pixels, std::vector<float>& values) {
  const Index half = node.channels / 2;
  if (const auto* reduce = node.as<LossReduce>();
      reduce != nullptr && reduce->loss.kind == Loss::Kind::dice)
    set_dice_loss(row, node.channels);
  for (Index c = 0; c < node.channels; ++c) {
    auto value = static_cast<float>(row[c]);
    if (const auto* pool = node.as<GlobalPool>())
      value = pooled_statistic(*pool, row, 1, node.channels, pixels, c);
    if (node.as<GlobalArgMax>() != nullptr) {
      const auto [high, low] = std::div(argmax_index(row, 1, half, c % half), GlobalArgMax::kBase);
      value = static_cast<float>(c < half ? high : low);
    }
    values.push_back(value);
  }
}

}  // namespace

bool spans_batch(const Graph::Node& node) {
  const auto* pool = node.as<GlobalPool>();
  return pool != nullptr && pool->across_batch;
}

bool stays_partial(const Graph& graph, int node) {
  return graph.reduces(node) && graph.nodes[node].is_backward() &&
         std::ranges::none_of(graph.nodes, [&](const Graph::Node& reader) {
           return std::ranges::count(reader.inputs, node) > 0;
         });
}

ProcessGroup& ProcessGroups::for_node(const Graph& graph, int node) const {
  if (batch->size() == 1 || stays_partial(graph, node)) return ProcessGroup::self();
  if (spans_batch(graph.nodes[node])) return *batch;
  return graph.reduces(node) ? *sample : ProcessGroup::self();
}

bool ProcessGroups::contributes(const Graph& graph, int node) const {
  return (spans_batch(graph.nodes[node]) ? batch : sample)->is_root() || stays_partial(graph, node);
}

std::vector<float> ProcessGroups::all_reduce(const Graph& graph, int node, int samples,
                                             const PartialSums& own) const {
  const Graph::Node& reduction = graph.nodes[node];
  ProcessGroup& group = for_node(graph, node);
  const int together = spans_batch(reduction) ? samples : 1;
  Rows rows = merged(reduction, own.values, samples / together);
  Index pixels = own.pixels * together;
  if (adds_up(reduction)) {
    rows.push_back(static_cast<double>(pixels));
    // All of a sample's ranks have the whole of a global input.
    if (!graph.reduces(node) && !sample->is_root()) std::ranges::fill(rows, 0);
    group.all_reduce(rows);
    pixels = std::llround(rows.back());
  } else {
    for (const Rows& theirs : all_gather_values(group, rows)) {
      for (size_t at = 0; at < rows.size(); at += reduction.channels)
        merge_rows(reduction, &rows[at], &theirs[at]);
    }
  }
  std::vector<float> values;
  for (Index n = 0; n < samples; ++n)
    append_values(reduction, &rows[n / together * reduction.channels], pixels, values);
  return values;
}

}  // namespace tilewise
