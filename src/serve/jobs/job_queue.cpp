#include "serve/jobs/job_queue.hpp"

#include <fcntl.h>

#include <random>
#include <ranges>

#include "base/parse.hpp"
#include "base/stopwatch.hpp"
#include "io/write/output_file.hpp"
#include "platform/file_system.hpp"
#include "platform/machine.hpp"
#include "platform/text_file.hpp"
#include "serve/status.hpp"

namespace tilewise::serve {
namespace {

namespace fs = std::filesystem;
using JobState = JobRecord::State;

constexpr int kRecordVersion = 1;
constexpr const char* kRecordName = "job.json";
// A job that has taken the server down this often is not tried again.
constexpr int kMostUnfinishedRuns = 3;
constexpr size_t kMostWarnings = 8;
constexpr size_t kLongestMessage = 500;

fs::path existing_folder(const fs::path& path, std::string_view flag, bool may_create) {
  std::error_code failed;
  if (may_create) fs::create_directories(path, failed);
  if (failed)
    throw SystemError(path.string(), "cannot create the folder: {}", failed.message())
        .with_hint("choose another with {}", flag);
  if (!fs::is_directory(path, failed))
    throw UsageError(text("{} {}", flag, path.string()), "there is no such folder");
  return fs::canonical(path);
}

File locked(const fs::path& folder) {
  File handle(folder, O_RDONLY | O_DIRECTORY, folder.string());
  if (try_lock(handle) == LockResult::held_by_another)
    throw SystemError(folder.string(), "another server has its jobs here")
        .with_hint("choose another with {}", option("job-folder"));
  return handle;
}

std::string random_id() {
  std::random_device random;
  return text("{:08x}{:08x}", random(), random());
}

}  // namespace

JobQueue::JobQueue(const JobSpec::Folders& folders, const fs::path& folder, Resources resources)
    : folders_{fs::absolute(folders.models), existing_folder(folders.root, "--data-root", false)},
      folder_(existing_folder(folder.empty() ? folders_.root / ".tilewise-jobs" : folder,
                              "--job-folder", true)),
      resources_(std::move(resources)),
      sandbox_({folders_.root, folder_}),
      lock_(locked(folder_)) {
  load_records();
  worker_.start([this] { work(); });
}

void JobQueue::close() {
  const std::lock_guard lock(mutex_);
  is_closing_ = true;
  changed_.notify_all();
}

void JobQueue::load_records() {
  for (const fs::path& path : fs::directory_iterator(folder_)) {
    try {
      JobRecord record = JobRecord::read(path);
      if (record.state == JobState::running) record.state = JobState::queued;
      while (records_.contains(record.number)) ++record.number;
      records_.emplace(record.number, std::move(record));
    } catch (const Error& error) {
      resources_.on_warning(text("the job in {} is left alone: {}", path.string(), error.what()));
    }
  }
}

void JobQueue::submit(const Json& request, const std::function<void(Json)>& confirm) {
  JobRecord record = {
      .id = random_id(), .request = to_text(request), .submitted = std::time(nullptr)};
  const fs::path folder = folder_ / record.id;
  try {
    JobSpec(request, folders_, Sandbox({folders_.root}), folder);
  } catch (const Error& error) {
    throw Error(error.kind(), without_paths(error.message()));
  }
  const std::lock_guard lock(mutex_);
  if (records_.size() >= kMaxJobs)
    refuse(Status::too_many, "{} jobs are on record, which is the limit; delete some", kMaxJobs);
  record.number = records_.empty() ? 1 : records_.rbegin()->first + 1;
  try {
    fs::create_directory(folder);
    record.write(folder);
    sync_folder_of(folder);
    confirm(description_of(record));
    records_.emplace(record.number, record);
    changed_.notify_all();
  } catch (...) {  // A job that was refused must not run after a restart.
    std::error_code ignored;
    fs::remove_all(folder, ignored);
    throw;
  }
}

void JobQueue::work() {
  while (!unless_out_of_memory(work_in_background) && !is_closing_) wait_for_memory();
  Sandbox::current() = &sandbox_;
  std::unique_lock lock(mutex_);
  while (!is_closing_) {
    const auto next = std::ranges::find(records_, JobState::queued,
                                        [](const auto& entry) { return entry.second.state; });
    if (next == records_.end()) {
      changed_.wait(lock);
    } else if (JobRecord& record = next->second;
               !unless_out_of_memory([&] { run(record, lock); })) {
      if (!lock) lock.lock();
      if (record.state == JobState::running) end_after_out_of_memory(record);
      unless_out_of_memory([&] { store(record); });
      lock.unlock();
      wait_for_memory();
      lock.lock();
    }
  }
}

JobState JobQueue::state_after_error() const {
  return is_cancelled_ ? JobState::cancelled : is_closing_ ? JobState::queued : JobState::failed;
}

// This must not allocate, as it runs when memory has run out.
void JobQueue::end_after_out_of_memory(JobRecord& record) const {
  record.state = state_after_error();
  if (record.state == JobState::failed) record.error = "out of memory";
  --record.unfinished_runs;
}

// Nobody else changes or removes a record while its job is running.
void JobQueue::run(JobRecord& record, std::unique_lock<std::mutex>& lock) {
  const fs::path folder = folder_ / record.id;
  Resources resources = resources_;
  resources.cancelled = [this] { return is_cancelled_ || is_closing_; };
  resources.on_warning = {};
  resources.on_progress = [this](std::string_view stage, double fraction) {
    const std::lock_guard own(mutex_);
    stage_ = stage;
    progress_ = fraction;
  };
  stage_ = "planning";
  progress_ = 0;
  is_cancelled_ = false;
  record.state = JobState::running;
  ++record.unfinished_runs;
  store(record);
  JobRecord after = record;
  lock.unlock();

  const Stopwatch watch;
  try {
    if (after.unfinished_runs > kMostUnfinishedRuns)
      throw SystemError("the server ended {} times while this ran", kMostUnfinishedRuns);
    const Report report =
        JobSpec(Json::parse(after.request), folders_, sandbox_, folder).run(resources);
    std::ranges::transform(report.warnings | std::views::take(kMostWarnings),
                           std::back_inserter(after.warnings),
                           [this](const std::string& warning) { return without_paths(warning); });
    after.state = JobState::done;
  } catch (const std::exception&) {
    after.state = state_after_error();
    if (after.state == JobState::failed)
      after.error = without_paths(StatusError::from_current_exception().what());
    if (std::error_code ignored; after.is_over()) fs::remove_all(folder / "result", ignored);
  }
  --after.unfinished_runs;
  after.seconds += watch.seconds();
  trim_heap();

  lock.lock();
  store(record = std::move(after));
  changed_.notify_all();
}

void JobQueue::store(const JobRecord& record) const try {
  record.write(folder_ / record.id);
} catch (const Error& error) {
  resources_.on_warning(error.message().text(resources_.wording));
}

Json JobQueue::cancel(const std::string& id) {
  const std::lock_guard lock(mutex_);
  JobRecord& record = records_.at(find(id).number);
  if (record.is_over()) return description_of(record);
  JobRecord cancelled = record;
  cancelled.state = JobState::cancelled;
  cancelled.write(folder_ / id);
  if (record.state == JobState::running) is_cancelled_ = true;
  if (record.state == JobState::queued) record = cancelled;
  return description_of(record);
}

Json JobQueue::remove(const std::string& id) {
  std::unique_lock lock(mutex_);
  if (!find(id).is_over()) refuse(Status::conflict, "job {} is not over; cancel it first", id);
  const JobRecord record = std::move(records_.extract(find(id).number).mapped());
  lock.unlock();
  fs::remove_all(folder_ / id);
  return record.to_json();
}

const JobRecord& JobQueue::find(const std::string& id) const {
  const auto found =
      std::ranges::find(records_, id, [](const auto& entry) { return entry.second.id; });
  if (found == records_.end()) refuse(Status::not_found, "there is no job '{}'", id);
  return found->second;
}

Json JobQueue::description_of(const JobRecord& record) const {
  const bool is_running = record.state == JobState::running;
  Json json = record.to_json();
  json.update({{"stage", is_running ? stage_ : ""},
               {"progress", is_running                       ? progress_
                            : record.state == JobState::done ? 1
                                                             : 0},
               {"files", Json::array()}});
  if (record.state != JobState::done) return json;
  json["files"].push_back("result");
  for (const auto& [file, name] :
       {std::pair(JobFile::preview, "preview"), std::pair(JobFile::outlines, "outlines"),
        std::pair(JobFile::table, "table"), std::pair(JobFile::sidecar, "sidecar")}) {
    const fs::path path = JobSpec::path_of(Json::parse(record.request), folder_ / record.id, file);
    if (std::error_code ignored; fs::exists(path, ignored)) json["files"].push_back(name);
  }
  return json;
}

Json JobQueue::describe(const std::string& id) const {
  const std::lock_guard lock(mutex_);
  return description_of(find(id));
}

void JobQueue::list(size_t most, const std::function<void(Json)>& take) const {
  const std::lock_guard lock(mutex_);
  for (const auto& [number, record] : records_ | std::views::reverse | std::views::take(most))
    take(description_of(record));
}

std::map<std::string_view, Index> JobQueue::counts() const {
  const std::lock_guard lock(mutex_);
  std::map<std::string_view, Index> counts;
  for (const std::string_view state : JobRecord::kStateNames) counts[state] = 0;
  for (const auto& [number, record] : records_)
    ++counts[JobRecord::kStateNames[static_cast<int>(record.state)]];
  return counts;
}

fs::path JobQueue::file_of(const std::string& id, JobFile file, const std::string& part) const {
  const std::lock_guard lock(mutex_);
  const JobRecord& record = find(id);
  if (record.state != JobState::done)
    refuse(Status::conflict, "job {} is {}, and has no result", id,
           JobRecord::kStateNames[static_cast<int>(record.state)]);
  fs::path path = JobSpec::path_of(Json::parse(record.request), folder_ / id, file);
  if (!part.empty()) path /= part;
  Sandbox({folder_ / id}).check(path, part);
  std::error_code ignored;
  if (part.empty() && fs::is_directory(path, ignored))
    refuse(Status::malformed, "the result is a folder; ask for its files, such as result/.zattrs");
  if (!fs::is_regular_file(path, ignored)) refuse(Status::not_found, "job {} has no such file", id);
  return path;
}

// Paths are made relative, as clients must not learn the server's folders.
std::string JobQueue::without_paths(Message message) const {
  for (const fs::path& place : {folder_, folders_.root, folders_.models})
    message = message.relative_to(place);
  return message.text(resources_.wording).substr(0, kLongestMessage);
}

JobRecord JobRecord::read(const std::filesystem::path& folder) {
  const Json json = parse_json(read_text(folder / kRecordName, kMiB, "a job's record"));
  if (member(json, "version") != kRecordVersion || !member(json, "request").is_object())
    throw InputError("its record is damaged, or from a later tilewise");
  const auto whole = [&](const char* key) {
    return member(json, key).is_number_integer() ? json[key].get<Index>() : 0;
  };
  JobRecord record = {folder.filename(),
                      whole("number"),
                      to_text(json["request"]),
                      parse_choice<State>(string_of(member(json, "state")), kStateNames),
                      whole("submitted"),
                      static_cast<int>(whole("unfinished_runs")),
                      number_of(member(json, "seconds"), 0),
                      string_of(member(json, "error"))};
  std::ranges::transform(elements(member(json, "warnings")), std::back_inserter(record.warnings),
                         string_of);
  return record;
}

void JobRecord::write(const std::filesystem::path& folder) const {
  Json json = to_json();
  json.update(
      {{"version", kRecordVersion}, {"number", number}, {"unfinished_runs", unfinished_runs}});
  write_text_file(folder / kRecordName, to_text(json, 2) + "\n", true);
}

Json JobRecord::to_json() const {
  return {{"id", id},
          {"state", kStateNames[static_cast<int>(state)]},
          {"request", Json::parse(request)},
          {"submitted", submitted},
          {"seconds", seconds},
          {"error", error.empty() ? Json() : Json(error)},
          {"warnings", warnings}};
}

}  // namespace tilewise::serve
