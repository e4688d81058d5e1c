#pragma once

#include "serve/models/config.hpp"
#include "serve/models/request_queue.hpp"

namespace tilewise::serve {

/// Gives each request of a batch the outcome that it would have had alone. Thread-safe.
class BatchRunner {
 public:
  struct Run {
    std::vector<Outcome> outcomes;
    Index rows = 0;                  ///< 0 if it failed.
    std::array<double, 3> stages{};  ///< The seconds of each stage, in the order of Totals.
  };
  struct Result {
    std::vector<Run> runs;  ///< One for the batch, or one for each of its requests.
    bool lacked_memory = false;
  };

  /// The arguments must outlive it.
  BatchRunner(ServerContext& context, const std::string& model, const Signature& signature,
              const Config& config, bool has_batch_axis);

  /// Whether the graph proves the rows independent, or the config says that they are. It stops
  /// being so if the config turns out to be wrong.
  bool batches() const { return batches_; }
  Result run(EngineSelector& engine, std::span<const QueuedRequest> queued_requests);

 private:
  /// The outputs of a batch's last request, run alone.
  struct SoloRun {
    std::atomic<int>* checked;
    Lease lease;
    std::vector<AnyTensor> outputs;
  };

  Run run_as_one(EngineSelector& engine, std::span<const QueuedRequest> queued_requests);
  std::optional<SoloRun> run_last_alone(EngineSelector& engine,
                                        std::span<const QueuedRequest> queued_requests,
                                        const std::stop_token& stop);
  std::vector<Outcome> split_outputs(std::span<const QueuedRequest> queued_requests,
                                     std::span<const TensorView> outputs,
                                     const std::optional<SoloRun>& solo);
  Outcome outcome_for(const InferRequest& request, std::span<const TensorView> outputs) const;

  ServerContext& context_;
  const std::string& model_;
  const Signature& signature_;
  const Config& config_;
  bool has_batch_axis_;
  std::atomic<bool> batches_;
  std::array<std::atomic<int>, 2> checked_{};  // Batches whose requests differ, and that do not.
};

}  // namespace tilewise::serve
