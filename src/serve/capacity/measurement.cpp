#include "base/parse.hpp"
#include "io/text/json.hpp"
#include "platform/text_file.hpp"
#include "serve/capacity/designs.hpp"

namespace tilewise::serve {
namespace {

constexpr int kMeasurementsVersion = 1;

double measured_at(const Json& object, std::string_view key) {
  constexpr double kLeast = 1e-9;
  constexpr double kMost = 1e12;
  const Json& value = member(object, key);
  if (!value.is_number() || value < kLeast || value > kMost)
    throw UsageError("'{}' is {}", key, value.is_null() ? "missing" : to_text(value))
        .with_hint("give a number above 0");
  return value.get<double>();
}

void check_device(const Json& file, Measurement::DeviceKind device_kind) {
  const std::span<const Json> devices = elements(member(file, "devices"));
  const bool is_gpu = device_kind == Measurement::DeviceKind::gpu;
  if (devices.size() != 1 || !string_of(devices.front()).starts_with(is_gpu ? "cuda" : "cpu"))
    throw UsageError("its devices are {}", to_text(member(file, "devices")))
        .with_hint("give what was measured with {}", option("device", is_gpu ? "cuda" : "cpu"));
}

std::string workload_among(const Json& workloads, const std::string& wanted) {
  std::vector<std::string> names;
  for (const auto& [name, value] : workloads.items()) names.push_back(name);
  std::string name = !wanted.empty() ? wanted : names.size() == 1 ? names.front() : "mixed";
  if (!workloads.contains(name))
    throw UsageError("it has no workload '{}'", name)
        .with_hint("give {} one of {}", option("workload"), join(names, ", "));
  return name;
}

const Json& fastest_trial(const Json& workload, double p99) {
  const Json* fastest = nullptr;
  double quickest = HUGE_VAL;
  for (const Json& trial : elements(member(workload, "trials"))) {
    const double latency = measured_at(trial, "p99_seconds");
    quickest = std::min(quickest, latency);
    if (latency <= p99 && (fastest == nullptr ||
                           measured_at(trial, "per_second") > measured_at(*fastest, "per_second")))
      fastest = &trial;
  }
  if (quickest == HUGE_VAL)
    throw UsageError("the workload has no trials").with_hint("measure it again");
  if (fastest == nullptr)
    throw UsageError("no trial is within {}", option("p99", p99))
        .with_hint("the best took {} s", quickest);
  return *fastest;
}

}  // namespace

Measurement Measurement::read(const std::filesystem::path& path, const CapacityOptions& options,
                              DeviceKind device_kind) {
  const std::string content = read_text(path, kMiB, "a file of measurements");
  return with_error_context(path.string(), [&]() -> Measurement {
    const Json file = parse_json_or_null(content);
    const Json& workloads = member(file, "workloads");
    if (!workloads.is_object() || !member(file, "version").is_number())
      throw UsageError("give the measured.json that `tilewise-apps benchmark` writes");
    if (file["version"] != kMeasurementsVersion)
      throw UsageError("this tilewise reads only version {}", kMeasurementsVersion)
          .with_hint("upgrade it");
    check_device(file, device_kind);
    const std::string name = workload_among(workloads, options.workload);
    const Json& workload = workloads[name];
    const Json& trial = fastest_trial(workload, options.p99);
    return {
        name,
        measured_at(file, "threads"),
        measured_at(workload, "client_seconds"),
        std::max(measured_at(workload, "request_bytes"), measured_at(workload, "response_bytes")),
        measured_at(trial, "batch"),
        measured_at(trial, "instances"),
        measured_at(trial, "per_second"),
        measured_at(trial, "p99_seconds"),
        member(workload, "partial") == true};
  });
}

}  // namespace tilewise::serve
