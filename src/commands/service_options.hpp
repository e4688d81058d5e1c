#pragma once

#include <filesystem>
#include <limits>
#include <map>
#include <string>
#include <vector>

#include "base/bytes.hpp"
#include "tilewise/options.hpp"

// The options of `tilewise serve`, `load` and `capacity`. Times are in seconds.

namespace tilewise {

enum class EngineChoice { fastest, tilewise, onnxruntime };
inline constexpr std::string_view kEngineNames[] = {"fastest", "tilewise", "onnxruntime"};

struct Credentials {
  std::filesystem::path token_file;
  std::filesystem::path certificate;
};

struct ServeOptions {
  static constexpr int kMaxInstances = 64;

  std::string host = "127.0.0.1";
  int http_port = 8000;
  int grpc_port = 8001;
  bool allows_no_token = false;
  std::filesystem::path tls_key;

  Precision precision = Precision::fp32;  ///< That of the CNNs that tilewise's executor runs.

  Index max_request_bytes = 64 * kMiB;
  double client_timeout = 60;
  double queue_timeout = 60;
  int max_queued = 256;

  bool batches = true;
  double latency_target = 0.1;
  int instances = 0;  ///< The batches of a model that run at once. 0: one per four threads.
  EngineChoice engine = EngineChoice::fastest;
  std::vector<std::string> devices;  ///< Empty: `Resources::device`.

  // A job is a `transform` or `infer` that the server runs in the background.
  std::filesystem::path data_root;  ///< The folder that jobs read. Empty: no jobs.
  std::filesystem::path job_folder;
  Index job_memory = 0;
};

struct LoadOptions {
  std::vector<int> concurrency = {1, 2, 4, 8, 16, 32, 64};
  double seconds = 3;
  double rate = 0;  ///< Open-loop requests a second. 0: each client waits for its response.
  std::map<std::string, std::vector<Index>> shapes;
  bool sends_json = false;
};

struct CapacityOptions {
  double queries = 0;  ///< Queries a second.
  std::string workload;
  double p99 = std::numeric_limits<double>::infinity();
  std::filesystem::path gpu_measurements;
};

}  // namespace tilewise
