// A letter to the root is an outcome, or is empty and asks for an errand. One worker's letters
// arrive in order, so all outcomes are in once each worker has been told that nothing is left.

#include "cluster/batch/dispatch.hpp"

#include <numeric>

namespace tilewise {
namespace {

constexpr Index kNoErrand = -1;

auto fields_of(auto& outcome) {
  return std::tie(outcome.status, outcome.rank, outcome.seconds, outcome.error, outcome.warnings);
}

}  // namespace

Dispatch::Dispatch(Group& group, std::vector<Index> order, int workers,
                   std::function<void(Index, const Outcome&)> on_outcome)
    : group_(group), order_(std::move(order)), on_outcome_(std::move(on_outcome)) {
  const std::vector<int> counts = from_all(group, workers);
  if (!group.is_root()) return;
  outcomes_.resize(order_.size());
  if (const int others = std::reduce(counts.begin() + 1, counts.end()); others > 0)
    server_.emplace(group).push([this, others] { serve(others); });
}

std::optional<Index> Dispatch::draw() {
  if (group_.is_root()) {
    const size_t place = drawn_++;
    return place < order_.size() ? std::optional(order_[place]) : std::nullopt;
  }
  group_.send(0, "", Tag::errand_request);
  const auto errand = Unpacker(group_.receive(Tag::errand).bytes).take<Index>();
  return errand == kNoErrand ? std::nullopt : std::optional(errand);
}

void Dispatch::report(Index errand, const Outcome& outcome) {
  if (!group_.is_root())
    return group_.send(0, packed(errand, fields_of(outcome)), Tag::errand_request);
  const std::lock_guard lock(mutex_);
  on_outcome_(errand, outcomes_[errand] = outcome);
}

void Dispatch::serve(int workers) {
  while (workers > 0) {
    const Group::Letter letter = group_.receive(Tag::errand_request);
    if (letter.bytes.empty()) {
      const std::optional<Index> errand = draw();
      if (!errand) --workers;
      group_.send(letter.peer, packed(errand.value_or(kNoErrand)), Tag::errand);
      continue;
    }
    Unpacker words(letter.bytes);
    const auto errand = words.take<Index>();
    Outcome outcome;
    std::apply([&]<class... Fields>(Fields&... fields) { ((fields = words.take<Fields>()), ...); },
               fields_of(outcome));
    report(errand, outcome);
  }
}

std::vector<Outcome> Dispatch::finish() {
  if (server_) server_->wait();
  return std::move(outcomes_);
}

}  // namespace tilewise
