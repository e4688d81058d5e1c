#pragma once

#include <filesystem>

#include "io/text/json.hpp"

namespace tilewise::serve {

/// What is known of a job. It is stored as job.json, in a folder that has the job's id.
struct JobRecord {
  enum class State { queued, running, done, failed, cancelled };
  static constexpr std::string_view kStateNames[] = {"queued", "running", "done", "failed",
                                                     "cancelled"};

  /// Fails if it is damaged, or of a later version.
  static JobRecord read(const std::filesystem::path& folder);
  /// It is on the disk when this returns.
  void write(const std::filesystem::path& folder) const;
  Json to_json() const;
  bool is_over() const { return state > State::running; }

  std::string id;
  Index number = 0;     ///< Jobs run in this order.
  std::string request;  ///< As JSON, which is far smaller than its tree.
  State state = State::queued;
  Index submitted = 0;  ///< In seconds since 1970.
  int unfinished_runs = 0;
  double seconds = 0;
  std::string error;
  std::vector<std::string> warnings;
};

}  // namespace tilewise::serve
