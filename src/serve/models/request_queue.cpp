// A request may have to wait for one batch and then run in the next, so a batch takes half of the
// latency target. Waiting for more requests pays only where callers are known to be on their way:
// just after a batch has ended, and for no longer than one more run's fixed cost.

#include "serve/models/request_queue.hpp"

#include <cmath>

namespace tilewise::serve {

std::vector<TensorView> QueuedRequest::inputs() const {
  std::vector<TensorView> views;
  views.reserve(request->inputs.size());
  for (const NamedTensor& input : request->inputs) views.push_back(input.tensor.view());
  return views;
}

Index rows_in(std::span<const QueuedRequest> queued_requests) {
  Index rows = 0;
  for (const QueuedRequest& queued_request : queued_requests) rows += queued_request.rows;
  return rows;
}

bool RequestQueue::push(QueuedRequest& queued_request) {
  const std::lock_guard lock(mutex_);
  if (is_closed_) return false;
  if (std::ssize(waiting_) >= policy_.max_queued)
    refuse(Status::too_many,
           "{} requests are waiting for this model, which is the limit; try again later",
           waiting_.size());
  const QueuedRequest& queued =
      waiting_.emplace(queued_request.request->priority - 1, std::move(queued_request))
          ->second;  // 0 goes last.
  waiting_rows_ += queued.rows;
  // An instance that waits for a full batch needs no waking until the batch is full.
  if (waiting_.size() == 1 || policy_.max_queue_delay ||
      waiting_rows_ >= std::min(expected_rows_, batch_size_for(queued)))
    changed_.notify_one();
  update_busy_models();
  return true;
}

Index RequestQueue::batch_size_for(const QueuedRequest& first) const {
  if (first.batch_key.empty()) return 1;
  if (policy_.preferred_batch_size > 0)
    return std::min(policy_.preferred_batch_size, max_batch_size_);
  // Where the fixed cost alone misses the target, rows that take as long again are still worth it.
  const double seconds = std::max(
      policy_.latency_target / 2 / cost_correction_ - policy_.cost.fixed, policy_.cost.fixed);
  const double each =
      policy_.cost.per_value * static_cast<double>(std::max<Index>(first.values / first.rows, 1));
  return std::min(static_cast<Index>(
                      std::clamp(seconds / each, 1.0, static_cast<double>(policy_.max_batch_size))),
                  max_batch_size_);
}

std::vector<RequestQueue::Waiting::iterator> RequestQueue::choose(Clock::time_point& due) {
  const QueuedRequest& first = waiting_.begin()->second;
  const Index limit = batch_size_for(first);
  std::vector chosen = {waiting_.begin()};
  Index rows = first.rows;
  bool is_full = false;
  for (auto next = std::next(waiting_.begin()); next != waiting_.end() && rows < limit; ++next) {
    if (next->second.batch_key != first.batch_key) continue;
    is_full = rows + next->second.rows > limit;
    if (is_full) break;
    rows += next->second.rows;
    chosen.push_back(next);
  }
  due = {};
  if (is_full || rows >= limit || is_closed_) return chosen;
  if (policy_.max_queue_delay) {
    due = later(first.arrived, *policy_.max_queue_delay);
  } else if (waiting_rows_ < expected_rows_) {
    due = later(last_end_,
                std::min(cost_correction_ * policy_.cost.fixed, policy_.latency_target / 4));
  }
  return chosen;
}

Batch RequestQueue::take(bool is_on_cpu) {
  std::unique_lock lock(mutex_);
  const auto has_turn = [&] {
    return !is_on_cpu || running_ == 0 || context_.busy_models == 1 ||
           running_ < context_.resources.threads / context_.busy_models;
  };
  while (true) {
    changed_.wait(lock, [&] { return waiting_.empty() ? is_closed_ : has_turn(); });
    if (waiting_.empty()) return {};
    Clock::time_point due;
    const std::vector<Waiting::iterator> chosen = choose(due);
    if (Clock::now() < due) {
      changed_.wait_until(lock, due);
      continue;
    }
    Batch batch;
    batch.reserve(chosen.size());
    for (const Waiting::iterator& place : chosen) batch.push_back(remove(place));
    ++running_;
    expected_rows_ = 0;
    if (!waiting_.empty() || is_closed_) changed_.notify_all();
    return batch;
  }
}

void RequestQueue::finish_batch(const Batch& batch, double seconds) {
  constexpr double kSmoothing = 0.1;
  constexpr double kMaxSlowdown = 8;  // A run may include setting up.
  const std::lock_guard lock(mutex_);
  Index values = 0;
  for (const QueuedRequest& queued_request : batch) values += queued_request.values;
  // Rows that one caller sent say nothing of how many will come.
  expected_rows_ = waiting_rows_ + (batch.size() == 1 ? 1 : rows_in(batch));
  if (const double predicted = policy_.cost.seconds(values); seconds > 0 && predicted > 0)
    cost_correction_ =
        std::lerp(cost_correction_, std::min(seconds / predicted, kMaxSlowdown * cost_correction_),
                  kSmoothing);
  last_end_ = Clock::now();
  if (last_end_ > limited_until_) max_batch_size_ = INT64_MAX;
  --running_;
  update_busy_models();
}

Batch RequestQueue::take_expired(Clock::time_point now) {
  const std::lock_guard lock(mutex_);
  Batch expired;
  for (auto next = waiting_.begin(); next != waiting_.end();) {
    const auto place = next++;
    if (place->second.deadline < now || place->second.request->disconnected.stop_requested())
      expired.push_back(remove(place));
  }
  update_busy_models();
  if (is_busy_ || is_closed_)
    changed_.notify_all();  // It may be the turn of more instances by now.
  return expired;
}

QueuedRequest RequestQueue::remove(Waiting::iterator place) {
  waiting_rows_ -= place->second.rows;
  return std::move(waiting_.extract(place).mapped());
}

void RequestQueue::update_busy_models() {
  const bool is_busy = running_ > 0 || !waiting_.empty();
  if (std::exchange(is_busy_, is_busy) != is_busy) context_.busy_models += is_busy ? 1 : -1;
}

void RequestQueue::limit_rows(Index rows) {
  constexpr double kSecondsLimited = 30;  // Others may have had the memory.
  const std::lock_guard lock(mutex_);
  max_batch_size_ = std::clamp<Index>(rows, 1, max_batch_size_);
  limited_until_ = later(Clock::now(), kSecondsLimited);
}

void RequestQueue::close() {
  const std::lock_guard lock(mutex_);
  is_closed_ = true;
  changed_.notify_all();
}

int RequestQueue::running() const {
  const std::lock_guard lock(mutex_);
  return running_;
}

Index RequestQueue::size() const {
  const std::lock_guard lock(mutex_);
  return std::ssize(waiting_);
}

}  // namespace tilewise::serve
