#pragma once

#include <condition_variable>
#include <filesystem>
#include <map>

#include "base/bytes.hpp"
#include "io/text/json.hpp"
#include "platform/file.hpp"
#include "serve/jobs/job_spec.hpp"
#include "threads/thread_group.hpp"

namespace tilewise::serve {

/// The state of a job, which is a `transform` or `infer` that the server runs in the background. It
/// is stored as job.json, in a folder named after the job's id.
struct JobRecord {
  enum class State { queued, running, done, failed, cancelled };
  static constexpr std::string_view kStateNames[] = {"queued", "running", "done", "failed",
                                                     "cancelled"};

  /// Fails if it is damaged, or of a later version.
  static JobRecord read(const std::filesystem::path& folder);
  /// Writes job.json, and syncs it to the disk.
  void write(const std::filesystem::path& folder) const;
  Json to_json() const;
  bool is_over() const { return state > State::running; }

  std::string id;
  Index number = 0;     ///< Jobs run in this order.
  std::string request;  ///< As JSON text, which is far smaller than parsed JSON.
  State state = State::queued;
  Index submitted = 0;      ///< In seconds since 1970.
  int unfinished_runs = 0;  ///< The runs that began and never ended, as when the server crashed.
  double seconds = 0;
  std::string error;
  std::vector<std::string> warnings;
};

/// Keeps jobs on the disk, and runs them one at a time in the background. Thread-safe. Calls that
/// return JSON return the job's description.
class JobQueue {
 public:
  static constexpr size_t kMaxJobs = 1000;
  /// The most memory that the records of that many jobs take.
  static constexpr Index kRecordBytes = 16 * kMiB;

  /// Loads the jobs that are in the folder. Only one server may use it.
  JobQueue(const JobSpec::Folders& folders, const std::filesystem::path& folder,
           Resources resources);

  /// Queues a job, and calls `confirm` with its description. If that throws, the job is dropped.
  void submit(const Json& request, const std::function<void(Json)>& confirm);
  Json describe(const std::string& id) const;
  /// Calls `take` with the descriptions of at most `most` jobs, the latest first.
  void list(size_t most, const std::function<void(Json)>& take) const;
  std::map<std::string_view, Index> counts() const;
  Json cancel(const std::string& id);
  /// Removes a job and its files.
  Json remove(const std::string& id);
  /// Returns a file of a job that is done. `part` is a file within a result that is a folder.
  std::filesystem::path file_of(const std::string& id, JobFile file,
                                const std::string& part = "") const;

 private:
  void load_records();
  /// A job that is running stops, and will run again.
  void close();
  void work();
  JobRecord::State state_after_error() const;
  void end_after_out_of_memory(JobRecord& record) const;
  void run(JobRecord& record, std::unique_lock<std::mutex>& lock);
  void store(const JobRecord& record) const;
  const JobRecord& find(const std::string& id) const;
  Json description_of(const JobRecord& record) const;
  std::string without_paths(Message message) const;

  const JobSpec::Folders folders_;
  const std::filesystem::path folder_;
  const Resources resources_;
  const Sandbox sandbox_;
  const File lock_;

  mutable std::mutex mutex_;
  std::condition_variable changed_;
  std::map<Index, JobRecord> records_;  // By number.
  std::string stage_;                   // This and the next two describe the running job.
  double progress_ = 0;
  std::atomic<bool> is_cancelled_ = false;
  std::atomic<bool> is_closing_ = false;
  ThreadGroup worker_{[this] { close(); }};
};

}  // namespace tilewise::serve
