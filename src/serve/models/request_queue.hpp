#pragma once

#include <condition_variable>
#include <map>

#include "serve/engines/engine_selector.hpp"
#include "serve/net/event_loop.hpp"

namespace tilewise::serve {

/// A validated request, with its inputs in the model's order. A row is one sample of a batch.
struct QueuedRequest {
  std::vector<TensorView> inputs() const;

  std::unique_ptr<InferRequest> request;
  std::string batch_key;  ///< Requests with one key can share a batch. Empty if it can share none.
  Index rows = 1;
  Index values = 0;  ///< The number of elements in all inputs.
  Clock::time_point arrived;
  Clock::time_point deadline;
};
using Batch = std::vector<QueuedRequest>;

Index rows_in(std::span<const QueuedRequest> queued_requests);

/// The requests that wait for one model, and the rule by which they become batches. Thread-safe.
class RequestQueue {
 public:
  static constexpr Index kMaxBatchSize = 256;  ///< The limit where no config states one.

  struct Policy {
    Index max_queued;
    double latency_target;
    Cost cost;
    Index max_batch_size;
    Index preferred_batch_size = 0;  ///< If not 0, it replaces the size that `cost` would give.
    std::optional<double> max_queue_delay;
  };

  RequestQueue(const Policy& policy, ServerContext& context) : policy_(policy), context_(context) {}

  /// Takes the request, unless the queue is closed. Refuses it if the queue is full.
  bool push(QueuedRequest& queued_request);
  /// Waits for a batch and, on the CPU, until the model is within its fair share of the threads.
  /// Returns an empty batch once the queue is closed and empty.
  Batch take(bool is_on_cpu);
  /// Call it after each batch has run, before its responses are sent. `seconds` is 0 if it failed.
  void finish_batch(const Batch& batch, double seconds);
  /// Removes and returns the requests that have timed out, or whose client has disconnected.
  Batch take_expired(Clock::time_point now);
  /// Caps the batch size for a while, after a batch ran out of memory.
  void limit_rows(Index rows);
  void close();
  Index size() const;
  /// Returns the number of batches that are running.
  int running() const;

 private:
  using Waiting = std::multimap<std::uint64_t, QueuedRequest>;  // By priority, and then by age.

  Index batch_size_for(const QueuedRequest& first) const;
  /// Picks the next batch: the first request and those that can join it. `due` is when to run it.
  std::vector<Waiting::iterator> choose(Clock::time_point& due);
  QueuedRequest remove(Waiting::iterator place);
  void update_busy_models();

  const Policy policy_;
  ServerContext& context_;
  mutable std::mutex mutex_;
  std::condition_variable changed_;
  Waiting waiting_;
  Index waiting_rows_ = 0;
  int running_ = 0;
  bool is_busy_ = false;
  bool is_closed_ = false;
  Index max_batch_size_ = INT64_MAX;
  Clock::time_point limited_until_;
  double cost_correction_ = 1;  // Measured time over predicted cost.
  Index expected_rows_ = 0;     // The rows queued if the last batch's clients all send again.
  Clock::time_point last_end_;
};

}  // namespace tilewise::serve
