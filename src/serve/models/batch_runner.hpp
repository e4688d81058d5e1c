#pragma once

#include "serve/models/config.hpp"
#include "serve/models/request_queue.hpp"

namespace tilewise::serve {

/// Runs requests as one batch, and gives each the response or error that it would have had alone.
/// If the batch fails, it runs them one by one. A row is one sample of a batch. Thread-safe.
class BatchRunner {
 public:
  struct Run {
    std::vector<Outcome> outcomes;
    Index rows = 0;                  ///< The batch size, or 0 if the run failed.
    std::array<double, 3> stages{};  ///< Seconds to concatenate, to run and to split.
  };
  struct Result {
    std::vector<Run> runs;  ///< One for the batch, or one for each of its requests.
    bool lacked_memory = false;
  };

  /// The arguments must outlive it.
  BatchRunner(ServerContext& context, const std::string& model, const Signature& signature,
              const Config& config, bool has_batch_axis);

  /// Whether requests are batched. That needs independent rows, as proved from the graph or
  /// declared in the config. It turns false if a check shows the config to be wrong.
  bool batches() const { return batches_; }
  Result run(EngineSelector& engine, std::span<const QueuedRequest> queued_requests);

 private:
  /// The outputs of a batch's last request, run alone to check that rows are independent.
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
  // How many batches were checked: [0] with differing requests, [1] with identical ones.
  std::array<std::atomic<int>, 2> checked_{};
};

}  // namespace tilewise::serve
