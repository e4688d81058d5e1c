#pragma once

#include <condition_variable>
#include <map>

#include "serve/engines/engine_selector.hpp"
#include "serve/net/event_loop.hpp"

namespace tilewise::serve {

/// A request that suits its model, with its inputs in the model's order.
struct QueuedRequest {
  std::vector<TensorView> inputs() const;

  std::unique_ptr<InferRequest> request;
  std::string batch_key;  ///< Requests with one key can share a batch. Empty if it can share none.
  Index rows = 1;
  Index values = 0;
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
    Index preferred_batch_size = 0;  ///< If not 0, the size of a batch.
    std::optional<double> max_queue_delay;
  };

  RequestQueue(const Policy& policy, ServerContext& context) : policy_(policy), context_(context) {}

  /// Takes the request, unless the queue is closed. Refuses it if the queue is full.
  bool push(QueuedRequest& queued_request);
  /// Waits for a batch, and for the model's turn. Empty once the queue is closed and has no more.
  Batch take(bool is_on_cpu);
  /// Call it for each batch, before its answers go out. `seconds` is 0 if it failed.
  void finish_batch(const Batch& batch, double seconds);
  /// Removes those whose time is up, or whose caller has left.
  Batch take_expired(Clock::time_point now);
  /// Call it after a batch that found no memory.
  void limit_rows(Index rows);
  void close();
  Index size() const;
  /// The batches that are being run.
  int running() const;

 private:
  using Waiting = std::multimap<std::uint64_t, QueuedRequest>;  // By priority, and then by age.

  Index batch_size_for(const QueuedRequest& first) const;
  /// The first, and those that join it.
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
  Index expected_rows_ = 0;     // If all callers of the last batch come back.
  Clock::time_point last_end_;
};

}  // namespace tilewise::serve
