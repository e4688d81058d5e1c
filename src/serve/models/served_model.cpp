#include "serve/models/served_model.hpp"

#include "core/file.hpp"
#include "serve/models/admission.hpp"
#include "serve/models/offered_engine.hpp"
#include "serve/models/raw_input.hpp"
#include "serve/models/rows.hpp"

namespace tilewise::serve {
namespace {

// By device.
std::map<std::string, int> instances_for(const Config& config, const Facilities& facilities) {
  constexpr int kThreadsPerInstance = 4;
  using Kind = Config::Group::Kind;
  const ServeOptions& options = facilities.options;
  std::map<std::string, int> counts;
  for (const Config::Group& group : config.groups) {
    std::vector<std::string> devices =
        group.kind == Kind::cpu ? std::vector<std::string>{"cpu"} : options.devices;
    if (group.kind == Kind::gpu) std::erase(devices, "cpu");
    if (!group.gpus.empty() && group.kind == Kind::gpu) {
      devices.clear();
      for (const int number : group.gpus) devices.push_back(text("cuda:{}", number));
    }
    const auto is_there = [&](const std::string& device) {
      return device == "cpu" || facilities.gpus.contains(device);
    };
    if (devices.empty() || !std::ranges::all_of(devices, is_there))
      fail(Fault::usage,
           "config.pbtxt: instance_group asks for a GPU that --devices lacks; add it, or use "
           "KIND_CPU");
    for (const std::string& device : devices) counts[device] += group.count;
  }
  if (!counts.empty()) return counts;
  for (const std::string& device : options.devices) {
    const int usual =
        device == "cpu" ? std::max(facilities.resources.threads / kThreadsPerInstance, 1) : 1;
    counts[device] = options.instances > 0 ? options.instances : usual;
  }
  return counts;
}

Signature read_within(MemoryPool& pool, const std::filesystem::path& file) {
  const Lease reading(pool, 2 * File::open(file).size());
  return read_signature(file);
}

}  // namespace

ServedModel::ServedModel(Facilities& facilities, std::string model, Index number,
                         std::filesystem::path file, Config stated)
    : name(std::move(model)),
      version(std::to_string(number)),
      config(std::move(stated)),
      facilities_(facilities),
      file_(std::move(file)),
      own_signature_(read_within(facilities.memory, file_)),
      signature_(config.offer(own_signature_)) {
  const ServeOptions& options = facilities.options;
  const bool lists_ports = !config.inputs.empty() || !config.outputs.empty();
  most_rows_ = config.most_rows.value_or(
      may_have_batch_axis(signature_) && !lists_ports ? RequestQueue::kMostRows : 0);
  runner_.emplace(facilities, name, signature_, config, most_rows_ > 0);
  for (const auto& [device, count] : instances_for(config, facilities)) {
    const int threads = std::max(facilities.resources.threads / count, 1);
    placements_.emplace_back(
        device, count,
        as_offered(open_engine({facilities, file_, name, own_signature_, device, threads, count},
                               config.engine.value_or(options.engine)),
                   own_signature_, signature_, config));
  }
  queue_.emplace(
      RequestQueue::Rules{config.most_queued > 0 ? config.most_queued : options.most_queued,
                          options.latency_target, placements_.front().engine->cost,
                          std::max<Index>(most_rows_, 1),
                          config.preferred_rows > 0 || !config.delay ? config.preferred_rows
                                                                     : config.most_rows.value_or(0),
                          config.delay},
      facilities);
  for (const Placement& placement : placements_) {
    for (int i = 0; i < placement.instances; ++i)
      instances_.start([this, &placement] { serve(placement); });
  }
}

void ServedModel::describe(Ticket& ticket) const {
  const std::vector<TensorView> inputs = ticket.inputs();
  ticket.values = values_of(inputs);
  if (most_rows_ == 0) return;
  const auto rows_of = [](const TensorView& input) {
    return input.shape.empty() ? 0 : input.shape.front();
  };
  const Index rows = rows_of(inputs.front());
  const bool is_batch = rows > 0 && std::ranges::count(inputs, rows, rows_of) == std::ssize(inputs);
  if (config.most_rows && (!is_batch || rows > most_rows_))
    fail(Fault::usage,
         "the first side of each input is the batch; give them all the same, from 1 to {}",
         most_rows_);
  if (!is_batch) return;
  ticket.rows = rows;
  for (const TensorView& input : inputs)
    ticket.kind += joins_requests() ? join(std::span(input.shape).subspan(1)) + ";" : "";
}

bool ServedModel::submit(std::unique_ptr<Inquiry>& inquiry) try {
  if (inquiry->is_raw) describe_raw_input(*inquiry, signature_, most_rows_ > 0);
  conform(*inquiry, signature_);
  if (inquiry->priority == 0) inquiry->priority = config.default_priority;
  const double usual =
      config.queue_timeout > 0 ? config.queue_timeout : facilities_.options.queue_timeout;
  const double asked = static_cast<double>(inquiry->timeout_microseconds) / 1e6;
  Ticket ticket = {.inquiry = std::move(inquiry), .arrived = Clock::now()};
  ticket.deadline = later(ticket.arrived, asked > 0 ? asked : usual);
  describe(ticket);
  // So that no work is done for an answer that would find no room.
  ticket.inquiry->lease.admit(
      std::min(static_cast<Index>(answer_bytes_per_value_ * static_cast<double>(ticket.values)),
               facilities_.requests.limit() / 4));
  if (queue_->push(ticket)) return true;
  inquiry = std::move(ticket.inquiry);
  return false;
} catch (...) {
  statistics_.add_failure(0);
  throw;
}

void ServedModel::expire(Clock::time_point now) {
  for (Ticket& ticket : queue_->take_expired(now)) turn_away(ticket);
}

void ServedModel::turn_away(Ticket& ticket) {
  conclude(
      ticket,
      Refusal(
          Status::unavailable,
          text("the request's timeout expired: it waited over {} s for model '{}'; try again later",
               fixed(seconds_between(ticket.arrived, ticket.deadline), 3), name)),
      {}, {});
}

void ServedModel::serve(const Placement& placement) {
  for (bool is_open = true; is_open;) {
    const bool had_memory = unless_out_of_memory([&] {
      Batch batch = queue_->take(placement.device == "cpu");
      is_open = !batch.empty();
      if (is_open) answer(placement, batch);
    });
    if (!had_memory) wait_for_memory();
  }
}

void ServedModel::answer(const Placement& placement, Batch& batch) try {
  const Clock::time_point began = Clock::now();
  BatchRunner::Result result = run(placement, batch, began);
  if (result.lacked_memory) queue_->limit_rows(rows_in(batch) / 2);
  queue_->note_end(batch, result.runs.size() == 1 ? result.runs.front().stages[1] : 0);
  auto ticket = batch.begin();
  for (BatchRunner::Run& each : result.runs) {
    if (each.rows > 0) statistics_.add_run(each.rows, each.stages);
    for (Outcome& outcome : each.outcomes)
      conclude(*ticket++, std::move(outcome), began, each.stages);
  }
} catch (const std::bad_alloc&) {
  for (Ticket& ticket : batch) {
    if (ticket.inquiry) conclude(ticket, Refusal::of_current(), {}, {});
  }
}

BatchRunner::Result ServedModel::run(const Placement& placement, Batch& batch,
                                     Clock::time_point began) try {
  for (Ticket& ticket : batch) {
    if (ticket.deadline < began) turn_away(ticket);
  }
  std::erase_if(batch, [](const Ticket& ticket) { return !ticket.inquiry; });
  // Busy models divide the threads.
  const Team team(static_cast<int>(
      ceil_div(facilities_.resources.threads, std::max(facilities_.busy_models.load(), 1))));
  return runner_->run(*placement.engine, batch);
} catch (...) {
  queue_->note_end(batch, 0);
  throw;
}

void ServedModel::conclude(Ticket& ticket, Outcome outcome, Clock::time_point began,
                           const std::array<double, 3>& stages) {
  const double latency = seconds_between(ticket.arrived, Clock::now());
  if (auto* answer = std::get_if<Answer>(&outcome)) {
    answer->version = version;
    answer_bytes_per_value_ = static_cast<double>(answer->lease.bytes()) /
                              static_cast<double>(std::max<Index>(ticket.values, 1));
    statistics_.add_success(latency, seconds_between(ticket.arrived, began), stages);
  } else {
    statistics_.add_failure(latency);
  }
  const auto done = std::move(ticket.inquiry->done);
  ticket.inquiry.reset();
  done(std::move(outcome));
}

}  // namespace tilewise::serve
