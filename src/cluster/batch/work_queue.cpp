// A letter to the root is an outcome, or is empty and asks for a work item. One worker's letters
// arrive in order, so all outcomes are in once each worker has been told that nothing is left.

#include "cluster/batch/work_queue.hpp"

#include <numeric>

namespace tilewise {
namespace {

constexpr Index kNoWorkItem = -1;

auto fields_of(auto& outcome) {
  return std::tie(outcome.status, outcome.rank, outcome.seconds, outcome.error, outcome.warnings);
}

}  // namespace

WorkQueue::WorkQueue(ProcessGroup& group, std::vector<Index> order, int workers,
                     std::function<void(Index, const Outcome&)> on_outcome)
    : group_(group), order_(std::move(order)), on_outcome_(std::move(on_outcome)) {
  const std::vector<int> counts = all_gather_values(group, workers);
  if (!group.is_root()) return;
  outcomes_.resize(order_.size());
  if (const int others = std::reduce(counts.begin() + 1, counts.end()); others > 0)
    server_.emplace(group).push([this, others] { serve(others); });
}

std::optional<Index> WorkQueue::pop() {
  if (group_.is_root()) {
    const size_t place = popped_++;
    return place < order_.size() ? std::optional(order_[place]) : std::nullopt;
  }
  group_.send(0, "", Tag::work_item_request);
  const auto item = Deserializer(group_.receive(Tag::work_item).bytes).take<Index>();
  return item == kNoWorkItem ? std::nullopt : std::optional(item);
}

void WorkQueue::report(Index item, const Outcome& outcome) {
  if (!group_.is_root())
    return group_.send(0, serialize(item, fields_of(outcome)), Tag::work_item_request);
  const std::lock_guard lock(mutex_);
  on_outcome_(item, outcomes_[item] = outcome);
}

void WorkQueue::serve(int workers) {
  while (workers > 0) {
    const ProcessGroup::Message letter = group_.receive(Tag::work_item_request);
    if (letter.bytes.empty()) {
      const std::optional<Index> item = pop();
      if (!item) --workers;
      group_.send(letter.peer, serialize(item.value_or(kNoWorkItem)), Tag::work_item);
      continue;
    }
    Deserializer words(letter.bytes);
    const auto item = words.take<Index>();
    Outcome outcome;
    std::apply([&]<class... Fields>(Fields&... fields) { ((fields = words.take<Fields>()), ...); },
               fields_of(outcome));
    report(item, outcome);
  }
}

std::vector<Outcome> WorkQueue::finish() {
  if (server_) server_->wait();
  return std::move(outcomes_);
}

}  // namespace tilewise
