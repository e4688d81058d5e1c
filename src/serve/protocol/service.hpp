#pragma once

#include <inference.pb.h>

#include <deque>

#include "base/stopwatch.hpp"
#include "io/text/json.hpp"
#include "serve/jobs/job_queue.hpp"
#include "serve/models/repository.hpp"
#include "serve/net/authenticator.hpp"
#include "threads/serial_queue.hpp"

namespace tilewise::serve {

/// The server state that the HTTP and gRPC routes share.
struct Service {
  Repository& repository;
  JobQueue* jobs;  ///< Background `transform` and `infer` runs. Null without --data-root.
  const Authenticator& authenticator;
  Index memory;
  std::vector<const MemoryPool*> pools;
  SerialQueue& loader;               ///< The one thread that loads and unloads models.
  std::deque<SerialQueue>& helpers;  ///< Threads for work that would block the event loop.
  Stopwatch uptime;
  std::atomic<Index> refused = 0;  ///< The requests that got status 429 or 503.
};

// The responses to requests other than inference. gRPC sends these messages, and HTTP their JSON.

inference::ServerMetadata server_metadata();
bool is_ready(const Repository& repository, const std::string& name, std::string_view version);
inference::ModelMetadata metadata_of(const Repository& repository, const ServedModel& model);
inference::ModelConfig config_of(const ServedModel& model);
/// Covers all models if the name is empty, and all versions if that is.
inference::StatisticsResponse statistics_of(const Repository& repository, const std::string& name,
                                            const std::string& version);
inference::IndexResponse index_of(const Repository& repository, bool only_ready);

/// Returns the metrics in Prometheus's text format.
std::string metrics_of(const Service& service);
/// Returns the data of the status page.
Json status_of(const Service& service);

}  // namespace tilewise::serve
