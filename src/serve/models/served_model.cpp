#include "serve/models/served_model.hpp"

#include "platform/file.hpp"
#include "serve/models/infer_request.hpp"

namespace tilewise::serve {
namespace {

// By device.
std::map<std::string, int> instances_for(const Config& config, const ServerContext& context) {
  constexpr int kThreadsPerInstance = 4;
  using Kind = Config::InstanceGroup::Kind;
  const ServeOptions& options = context.options;
  std::map<std::string, int> counts;
  for (const Config::InstanceGroup& group : config.groups) {
    std::vector<std::string> devices =
        group.kind == Kind::cpu ? std::vector<std::string>{"cpu"} : options.devices;
    if (group.kind == Kind::gpu) std::erase(devices, "cpu");
    if (!group.gpus.empty() && group.kind == Kind::gpu) {
      devices.clear();
      for (const int number : group.gpus) devices.push_back(text("cuda:{}", number));
    }
    const auto is_there = [&](const std::string& device) {
      return device == "cpu" || context.gpus.contains(device);
    };
    if (devices.empty() || !std::ranges::all_of(devices, is_there))
      throw UsageError(message("config.pbtxt"), "instance_group asks for a GPU that {} lacks",
                       option("devices"))
          .with_hint("add it, or use KIND_CPU");
    for (const std::string& device : devices) counts[device] += group.count;
  }
  if (!counts.empty()) return counts;
  for (const std::string& device : options.devices) {
    const int usual =
        device == "cpu" ? std::max(context.resources.threads / kThreadsPerInstance, 1) : 1;
    counts[device] = options.instances > 0 ? options.instances : usual;
  }
  return counts;
}

Signature read_within(MemoryPool& pool, const std::filesystem::path& file) {
  const Lease reading(pool, 2 * File::open(file).size());
  return read_signature(file);
}

}  // namespace

ServedModel::ServedModel(ServerContext& context, std::string model, Index number,
                         std::filesystem::path file, Config stated)
    : name(std::move(model)),
      version(std::to_string(number)),
      config(std::move(stated)),
      context_(context),
      file_(std::move(file)),
      own_signature_(read_within(context.memory, file_)),
      signature_(config.client_signature(own_signature_)) {
  const ServeOptions& options = context.options;
  const bool lists_ports = !config.inputs.empty() || !config.outputs.empty();
  max_batch_size_ = config.max_batch_size.value_or(
      may_have_batch_axis(signature_) && !lists_ports ? RequestQueue::kMaxBatchSize : 0);
  runner_.emplace(context, name, signature_, config, max_batch_size_ > 0);
  for (const auto& [device, count] : instances_for(config, context)) {
    const int threads = std::max(context.resources.threads / count, 1);
    placements_.emplace_back(
        device, count,
        std::make_unique<EngineSelector>(
            ModelSpec{context, file_, name, config, own_signature_, device, threads, count},
            config.engine.value_or(options.engine)));
  }
  queue_.emplace(
      RequestQueue::Policy{
          config.max_queued > 0 ? config.max_queued : options.max_queued, options.latency_target,
          placements_.front().engine->cost(), std::max<Index>(max_batch_size_, 1),
          config.preferred_batch_size > 0 || !config.delay ? config.preferred_batch_size
                                                           : config.max_batch_size.value_or(0),
          config.delay},
      context);
  for (const DeviceInstances& placement : placements_) {
    for (int i = 0; i < placement.instances; ++i)
      instances_.start([this, &placement] { serve(placement); });
  }
}

void ServedModel::set_batching_fields(QueuedRequest& queued_request) const {
  const std::vector<TensorView> inputs = queued_request.inputs();
  queued_request.values = total_elements(inputs);
  if (max_batch_size_ == 0) return;
  const auto rows_of = [](const TensorView& input) {
    return input.shape.empty() ? 0 : input.shape.front();
  };
  const Index rows = rows_of(inputs.front());
  const bool is_batch = rows > 0 && std::ranges::count(inputs, rows, rows_of) == std::ssize(inputs);
  if (config.max_batch_size && (!is_batch || rows > max_batch_size_))
    throw UsageError("the first dimension of each input is the batch")
        .with_hint("give them all the same, from 1 to {}", max_batch_size_);
  if (!is_batch) return;
  queued_request.rows = rows;
  for (const TensorView& input : inputs)
    queued_request.batch_key +=
        batches_requests() ? join(std::span(input.shape).subspan(1)) + ";" : "";
}

bool ServedModel::submit(std::unique_ptr<InferRequest>& request) try {
  if (request->is_raw) describe_raw_input(*request, signature_, max_batch_size_ > 0);
  conform(*request, signature_);
  if (request->priority == 0) request->priority = config.default_priority;
  const double usual =
      config.queue_timeout > 0 ? config.queue_timeout : context_.options.queue_timeout;
  const double asked = static_cast<double>(request->timeout_microseconds) / 1e6;
  QueuedRequest queued_request = {.request = std::move(request), .arrived = Clock::now()};
  queued_request.deadline = later(queued_request.arrived, asked > 0 ? asked : usual);
  set_batching_fields(queued_request);
  // So that no work is done for an answer that would find no room.
  queued_request.request->lease.admit(std::min(
      static_cast<Index>(answer_bytes_per_value_ * static_cast<double>(queued_request.values)),
      context_.requests.limit() / 4));
  if (queue_->push(queued_request)) return true;
  request = std::move(queued_request.request);
  return false;
} catch (...) {
  statistics_.add_failure(0);
  throw;
}

void ServedModel::expire(Clock::time_point now) {
  for (QueuedRequest& queued_request : queue_->take_expired(now)) reject(queued_request);
}

void ServedModel::reject(QueuedRequest& queued_request) {
  complete(
      queued_request,
      StatusError(
          Status::unavailable,
          text("the request's timeout expired: it waited over {} s for model '{}'; try again later",
               fixed(seconds_between(queued_request.arrived, queued_request.deadline), 3), name)),
      {}, {});
}

void ServedModel::serve(const DeviceInstances& placement) {
  for (bool is_open = true; is_open;) {
    const bool had_memory = unless_out_of_memory([&] {
      Batch batch = queue_->take(placement.device == "cpu");
      is_open = !batch.empty();
      if (is_open) answer(placement, batch);
    });
    if (!had_memory) wait_for_memory();
  }
}

void ServedModel::answer(const DeviceInstances& placement, Batch& batch) try {
  const Clock::time_point began = Clock::now();
  BatchRunner::Result result = run(placement, batch, began);
  if (result.lacked_memory) queue_->limit_rows(rows_in(batch) / 2);
  queue_->finish_batch(batch, result.runs.size() == 1 ? result.runs.front().stages[1] : 0);
  auto queued_request = batch.begin();
  for (BatchRunner::Run& each : result.runs) {
    if (each.rows > 0) statistics_.add_run(each.rows, each.stages);
    for (Outcome& outcome : each.outcomes)
      complete(*queued_request++, std::move(outcome), began, each.stages);
  }
} catch (const std::bad_alloc&) {
  for (QueuedRequest& queued_request : batch) {
    if (queued_request.request)
      complete(queued_request, StatusError::from_current_exception(), {}, {});
  }
}

BatchRunner::Result ServedModel::run(const DeviceInstances& placement, Batch& batch,
                                     Clock::time_point began) try {
  for (QueuedRequest& queued_request : batch) {
    if (queued_request.deadline < began) reject(queued_request);
  }
  std::erase_if(batch, [](const QueuedRequest& queued_request) { return !queued_request.request; });
  // Busy models divide the threads.
  const ScopedThreadLimit thread_limit(static_cast<int>(
      ceil_div(context_.resources.threads, std::max(context_.busy_models.load(), 1))));
  return runner_->run(*placement.engine, batch);
} catch (...) {
  queue_->finish_batch(batch, 0);
  throw;
}

void ServedModel::complete(QueuedRequest& queued_request, Outcome outcome, Clock::time_point began,
                           const std::array<double, 3>& stages) {
  const double latency = seconds_between(queued_request.arrived, Clock::now());
  if (auto* answer = std::get_if<InferResponse>(&outcome)) {
    answer->version = version;
    answer_bytes_per_value_ = static_cast<double>(answer->lease.bytes()) /
                              static_cast<double>(std::max<Index>(queued_request.values, 1));
    statistics_.add_success(latency, seconds_between(queued_request.arrived, began), stages);
  } else {
    statistics_.add_failure(latency);
  }
  const auto done = std::move(queued_request.request->done);
  queued_request.request.reset();
  done(std::move(outcome));
}

}  // namespace tilewise::serve
