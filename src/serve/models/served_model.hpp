#pragma once

#include "serve/models/batch_runner.hpp"
#include "serve/models/statistics.hpp"
#include "threads/thread_group.hpp"

namespace tilewise::serve {

/// One version of a model: its queue, and a thread for each instance. An instance runs one batch at
/// a time, as in Triton. Thread-safe.
class ServedModel {
 public:
  struct DeviceInstances {
    std::string device;
    int instances;
    std::unique_ptr<EngineSelector> engine;
  };

  ServedModel(ServerContext& context, std::string model, Index number, std::filesystem::path file,
              Config stated);

  /// Takes the request, unless the model is closed. Throws if it is invalid, or the queue is full.
  bool submit(std::unique_ptr<InferRequest>& request);
  /// Refuses the requests that have waited too long.
  void expire(Clock::time_point now);
  /// Refuses new requests, and still answers those in the queue.
  void close() { queue_->close(); }
  bool is_busy() const { return queued() > 0 || running() > 0; }
  /// Closes the model, and waits until its queue is drained. Only one thread may call this.
  void retire() { instances_.stop_and_join(); }

  /// The inputs and outputs as clients see them.
  const Signature& signature() const { return signature_; }
  /// Returns the model's instances on each device.
  const std::vector<DeviceInstances>& placements() const { return placements_; }
  /// Returns 0 if the model has no batch axis.
  Index max_batch_size() const { return max_batch_size_; }
  bool batches_requests() const { return runner_->batches(); }
  Index queued() const { return queue_->size(); }
  int running() const { return queue_->running(); }
  Totals totals() const { return statistics_.totals(); }

  const std::string name;
  const std::string version;
  const Config config;

 private:
  void set_batching_fields(QueuedRequest& queued_request) const;
  void serve(const DeviceInstances& placement);
  void answer(const DeviceInstances& placement, Batch& batch);
  BatchRunner::Result run(const DeviceInstances& placement, Batch& batch, Clock::time_point began);
  void reject(QueuedRequest& queued_request);
  /// `stages` is as in `BatchRunner::Run`.
  void complete(QueuedRequest& queued_request, Outcome outcome, Clock::time_point began,
                const std::array<double, 3>& stages);

  ServerContext& context_;
  const std::filesystem::path file_;
  Signature own_signature_;
  Signature signature_;
  // The last request's response bytes for each input element.
  std::atomic<double> answer_bytes_per_value_ = 0;
  Index max_batch_size_ = 0;
  std::optional<BatchRunner> runner_;
  std::vector<DeviceInstances> placements_;
  std::optional<RequestQueue> queue_;
  ModelStatistics statistics_;
  ThreadGroup instances_{[this] { close(); }};
};

}  // namespace tilewise::serve
