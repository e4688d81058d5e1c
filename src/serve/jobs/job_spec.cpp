#include "serve/jobs/job_spec.hpp"

#include "api/state.hpp"
#include "commands/commands.hpp"
#include "io/create.hpp"
#include "io/location.hpp"
#include "serve/models/model_folder.hpp"
#include "serve/status.hpp"

namespace tilewise::serve {
namespace {

namespace fs = std::filesystem;

fs::path within(const fs::path& root, const Sandbox& sandbox, const std::string& name) {
  if (name.empty() || name.find('\0') != std::string::npos)
    throw UsageError("name a file, by its path from the data root");
  const fs::path path = root / name;
  try {
    sandbox.check(path, name);
    sandbox.check(Location::of(path).file, name);
  } catch (const Error& error) {
    refuse(Status::forbidden, "{}", error.what());
  }
  if (std::error_code ignored; !fs::exists(Location::of(path).file, ignored))
    refuse(Status::not_found, "{}: the data root has no such file", name);
  return path;
}

fs::path model_file(const fs::path& folder, const Json& request) {
  const std::string name = string_of(member(request, "model"));
  const Json& stated = member(request, "version");
  const std::optional<Index> number =
      version_number(stated.is_number() ? to_text(stated) : string_of(stated));
  const StoredModel model = StoredModel::find(folder, name);
  const auto version = model.versions.find(number.value_or(model.versions.rbegin()->first));
  if (version == model.versions.end())
    refuse(Status::not_found, "model '{}' has no version {}", name, *number);
  return version->second.file;
}

std::string as_given(const Json& value) {
  if (!value.is_string() && !value.is_number())
    throw UsageError("an option's value is a string, a number, or an array of those");
  return value.is_string() ? string_of(value) : to_text(value);
}

// The model folder is the server's own, and lies outside the sandbox.
Model load_outside_sandbox(const fs::path& file) {
  struct SandboxSuspension {
    ~SandboxSuspension() { Sandbox::current() = sandbox; }
    const Sandbox* sandbox = std::exchange(Sandbox::current(), nullptr);
  } const suspension;
  return Model::load(file);
}

}  // namespace

JobSpec::JobSpec(const Json& request, const Folders& folders, const Sandbox& sandbox,
                 const fs::path& folder) {
  constexpr std::string_view kKeys[] = {"command", "input", "output",
                                        "options", "model", "version"};
  const std::string command = string_of(member(request, "command"));
  const bool infers = command == "infer";
  if (!infers && command != "transform")
    throw UsageError(text("command '{}'", command), "choose transform or infer");
  const auto keys = std::span(kKeys).first(std::size(kKeys) - (infers ? 0 : 2));
  for (const auto& [key, value] : request.items()) {
    if (std::ranges::count(keys, key) == 0)
      throw UsageError("'{}' is no key of this job", key)
          .with_hint("choose from {}", join(keys, ", "));
  }
  const Json& options = member(request, "options");
  if (!options.is_null() && !options.is_object()) throw UsageError("'options' must be an object");
  for (const auto& [name, value] : options.items()) {
    const bool names_file = name == "outlines" || name == "table";
    if (names_file && !value.is_boolean()) throw UsageError(option(name), "give true or false");
    if (!names_file) set(name, value, infers);
  }
  if (member(options, "outlines") == true)
    settings_.save.outlines = path_of(request, folder, JobFile::outlines);
  if (member(options, "table") == true)
    settings_.save.table = path_of(request, folder, JobFile::table);
  if (infers) model_ = model_file(folders.models, request);

  const auto resolved = [&](const std::string& name) {
    return within(folders.root, sandbox, name);
  };
  input_ = resolved(string_of(member(request, "input")));
  if (!settings_.augment.empty()) settings_.augment = resolved(settings_.augment);
  if (!settings_.intensity.empty()) settings_.intensity = resolved(settings_.intensity);
  for (auto& [name, path] : settings_.inputs) path = resolved(path);
  for (Step& step : settings_.steps) {
    const auto target = step.arguments.find("target");
    if (target != step.arguments.end() && !target->second.word.empty())
      target->second.word = resolved(target->second.word);
  }
  output_ = path_of(request, folder, JobFile::result);
  preview_ = path_of(request, folder, JobFile::preview);
  check_output_format(output_, settings_.save);
}

void JobSpec::set(const std::string& name, const Json& value, bool infers) {
  using Topic = Option::Topic;
  std::string flag = name;
  std::ranges::replace(flag, '_', '-');
  const Option& row = find_option(flag);
  const bool is_taken =
      row.topic <= Topic::tissue || row.topic == (infers ? Topic::network : Topic::augmentation) ||
      row.topic == Topic::objects || (row.topic == Topic::output && flag != "preview");
  if (!is_taken) throw UsageError(option(flag), "this job does not take it");
  if (row.value.empty()) {
    if (!value.is_boolean()) throw UsageError(option(flag), "give true or false");
    if (value == true) row.set(settings_, "");
    return;
  }
  std::vector<std::string> parts;
  std::ranges::transform(value.is_array() ? elements(value) : std::span(&value, 1),
                         std::back_inserter(parts), as_given);
  if (!row.repeats) parts = {join(parts)};
  for (const std::string& part : parts) row.set(settings_, part);
}

fs::path JobSpec::path_of(const Json& request, const fs::path& folder, JobFile file) {
  constexpr size_t kLongestName = 200;
  if (file == JobFile::sidecar) return path_of(request, folder, JobFile::result) += ".aux.xml";
  if (file == JobFile::preview) return folder / "preview.png";
  if (file == JobFile::outlines) return folder / "outlines.geojson";
  if (file == JobFile::table) return folder / "table.csv";
  const std::string name = request.contains("output") ? string_of(request["output"]) : "result.tif";
  if (name.empty() || name.size() > kLongestName || name.starts_with('.') ||
      name.find_first_of(std::string_view("/:\0", 3)) != std::string::npos)
    throw UsageError(text("output '{}'", name), "give a plain name, such as mask.tif")
        .with_hint("the file stays in the job's folder");
  return folder / "result" / name;
}

Report JobSpec::run(const Resources& resources) {
  settings_.resources = resources;
  const std::vector<Step> steps = steps_of(settings_);
  const Image image = model_.empty()
                          ? transformed(input_, output_, settings_, steps)
                          : inferred(load_outside_sandbox(model_), input_, settings_, steps);
  SaveOptions options = settings_.save;
  options.overwrite = true;
  options.resume = has_extension(output_, ".zarr");
  if (image.state().array()->info().rank > 0) options.preview = preview_;
  fs::create_directories(output_.parent_path());
  return image.save(output_, options, resources);
}

}  // namespace tilewise::serve
