#pragma once

#include <deque>

#include "base/stopwatch.hpp"
#include "serve/jobs/job_queue.hpp"
#include "serve/models/repository.hpp"
#include "serve/net/authenticator.hpp"
#include "threads/serial_queue.hpp"

namespace tilewise::serve {

/// What the routes of both protocols work with.
struct Service {
  Repository& repository;
  JobQueue* jobs;  ///< Null without a data root.
  const Authenticator& authenticator;
  Index memory;
  std::vector<const MemoryPool*> pools;
  SerialQueue& loader;               ///< The one thread that loads and unloads models.
  std::deque<SerialQueue>& helpers;  ///< For work that would hold up the sockets.
  Stopwatch uptime;
  std::atomic<Index> refused = 0;  ///< With 429 or 503.
};

}  // namespace tilewise::serve
