#pragma once

#include "core/threads.hpp"
#include "serve/models/batch_runner.hpp"
#include "serve/models/statistics.hpp"

namespace tilewise::serve {

/// One version of a model: its queue, and a thread for each of its instances. Thread-safe.
class ServedModel {
 public:
  struct Placement {
    std::string device;
    int instances;
    std::unique_ptr<Engine> engine;
  };

  ServedModel(Facilities& facilities, std::string model, Index number, std::filesystem::path file,
              Config stated);

  /// Takes the inquiry, unless the model has retired. Throws if it is wrong, or the queue is full.
  bool submit(std::unique_ptr<Inquiry>& inquiry);
  /// Refuses the requests that have waited too long.
  void expire(Clock::time_point now);
  /// It takes no more, and still answers what it has accepted.
  void close() { queue_->close(); }
  bool is_busy() const { return queued() > 0 || running() > 0; }
  /// Closes it, and waits for those answers. Only one thread may call this.
  void retire() { instances_.end(); }

  /// As clients see it.
  const Signature& signature() const { return signature_; }
  const std::vector<Placement>& placements() const { return placements_; }
  /// 0 if the first axis is no batch.
  Index most_rows() const { return most_rows_; }
  bool joins_requests() const { return runner_->joins(); }
  Index queued() const { return queue_->size(); }
  int running() const { return queue_->running(); }
  Totals totals() const { return statistics_.totals(); }

  const std::string name;
  const std::string version;
  const Config config;

 private:
  void describe(Ticket& ticket) const;
  void serve(const Placement& placement);
  void answer(const Placement& placement, Batch& batch);
  BatchRunner::Result run(const Placement& placement, Batch& batch, Clock::time_point began);
  void turn_away(Ticket& ticket);
  void conclude(Ticket& ticket, Outcome outcome, Clock::time_point began,
                const std::array<double, 3>& stages);

  Facilities& facilities_;
  const std::filesystem::path file_;
  Signature own_signature_;
  Signature signature_;
  std::atomic<double> answer_bytes_per_value_ = 0;  // Of the last request.
  Index most_rows_ = 0;
  std::optional<BatchRunner> runner_;
  std::vector<Placement> placements_;
  std::optional<RequestQueue> queue_;
  Statistics statistics_;
  Threads instances_{[this] { close(); }};
};

}  // namespace tilewise::serve
