#pragma once

#include <condition_variable>
#include <map>

#include "serve/models/engine.hpp"
#include "serve/net/event_loop.hpp"

namespace tilewise::serve {

/// An inquiry that suits its model, with its inputs in the model's order.
struct Ticket {
  std::vector<TensorView> inputs() const;

  std::unique_ptr<Inquiry> inquiry;
  std::string kind;  ///< Those of one kind can share a batch. Empty if it can share none.
  Index rows = 1;
  Index values = 0;
  Clock::time_point arrived;
  Clock::time_point deadline;
};
using Batch = std::vector<Ticket>;

/// The requests that wait for one model, and the rule by which they become batches. Thread-safe.
class RequestQueue {
 public:
  static constexpr Index kMostRows = 256;  ///< Of a batch whose size no config states.

  struct Rules {
    Index most_queued;
    double latency_target;
    Cost cost;
    Index most_rows;
    Index stated_rows = 0;  ///< If not 0, the size of a batch.
    std::optional<double> stated_delay;
  };

  RequestQueue(const Rules& rules, Facilities& facilities)
      : rules_(rules), facilities_(facilities) {}

  /// Takes the ticket, unless the queue is closed. Refuses it if the queue is full.
  bool push(Ticket& ticket);
  /// Waits for a batch, and for the model's turn. Empty once the queue is closed and has no more.
  Batch take(bool is_on_cpu);
  /// Call it for each batch, before its answers go out. `seconds` is 0 if it failed.
  void note_end(const Batch& batch, double seconds);
  /// Removes those whose time is up, or whose caller has left.
  Batch take_expired(Clock::time_point now);
  /// After a batch that found no memory.
  void limit_rows(Index rows);
  void close();
  Index size() const;
  /// The batches that are being run.
  int running() const;

 private:
  using Waiting = std::multimap<std::uint64_t, Ticket>;  // By priority, and then by age.

  Index rows_for(const Ticket& first) const;
  /// The first, and those that join it.
  std::vector<Waiting::iterator> choose(Clock::time_point& due);
  Ticket remove(Waiting::iterator place);
  void note_whether_busy();

  const Rules rules_;
  Facilities& facilities_;
  mutable std::mutex mutex_;
  std::condition_variable changed_;
  Waiting waiting_;
  Index waiting_rows_ = 0;
  int running_ = 0;
  bool is_busy_ = false;
  bool is_closed_ = false;
  Index most_rows_ = INT64_MAX;
  Clock::time_point limited_until_;
  double slowness_ = 1;      // Of runs, over their cost.
  Index expected_rows_ = 0;  // If all callers of the last batch come back.
  Clock::time_point last_end_;
};

}  // namespace tilewise::serve
