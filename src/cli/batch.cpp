#include "cluster/batch/batch.hpp"
#include "cli/results.hpp"
#include "io/text/json.hpp"
#include "pipeline/resource_grant.hpp"

namespace tilewise::cli {
namespace {

using Status = Outcome::Status;

constexpr const char* kStatusNames[] = {"done", "skipped", "failed"};

void tell_of(Console& console, const WorkItem& item, const Outcome& outcome) {
  const std::string input = item.input.string();
  const auto about = [&](const std::string& message) {
    return message.starts_with(input) ? message : input + ": " + message;
  };
  for (const std::string& warning : outcome.warnings) console.warn(about(warning));
  if (outcome.status == Status::failed) console.report_error(about(outcome.error));
  if (outcome.status == Status::done)
    console.print_line(text("Wrote {} in {} s.", item.output.string(), fixed(outcome.seconds, 1)));
}

// One file at a time, as the objects of a long batch would pass the budget.
void print_files(Console& console, const WorkItems& items, std::span<const Outcome> outcomes) {
  for (Index i = 0; i < std::ssize(outcomes); ++i) {
    const Outcome& outcome = outcomes[i];
    console.print_json_part(
        (i > 0 ? "," : "") +
        to_text(Json{{"input", items.input(i)},
                     {"output", items[i].output.string()},
                     {"status", kStatusNames[static_cast<int>(outcome.status)]},
                     {"rank", outcome.rank},
                     {"seconds", outcome.seconds},
                     {"error", outcome.error.empty() ? Json() : Json(outcome.error)},
                     {"warnings", outcome.warnings}}));
  }
}

void print_batch(Console& console, const WorkItems& items, const BatchReport& batch,
                 const JointReport& report) {
  const std::vector<Outcome>& outcomes = batch.outcomes;
  const auto count = [&](Status status) {
    return std::ranges::count(outcomes, status, &Outcome::status);
  };
  if (console.wants_json()) {
    std::string object = to_text(Json{{"version", 1},
                                      {"done", count(Status::done)},
                                      {"skipped", count(Status::skipped)},
                                      {"failed", count(Status::failed)},
                                      {"ranks", report.ranks},
                                      {"workers", batch.workers},
                                      {"seconds", console.seconds_elapsed()},
                                      {"peak_bytes", report.peak_bytes},
                                      {"memory_bytes", report.memory}});
    object.pop_back();
    console.print_json_part(object + R"(,"files":[)");
    print_files(console, items, outcomes);
    return console.print_json("]}");
  }
  console.print_line(text("{} done, {} finished before, and {} failed, in {}. {}",
                          count(Status::done), count(Status::skipped), count(Status::failed),
                          format_duration(console.seconds_elapsed()), report.describe_peak()));
  for (Index i = 0; i < std::ssize(outcomes); ++i) {
    if (outcomes[i].status == Status::failed) console.print_line("  Failed: " + items.input(i));
  }
}

// The operands are the inputs, and then the pattern.
void run_files(const Invocation& invocation, std::span<const std::string> operands,
               Console& console, const MakeImage& make_image) {
  ProcessGroup& group = *invocation.group;
  const WorkItems items(group, operands.first(operands.size() - 1), operands.back(),
                        invocation.settings);
  const Resources resources =
      ResourceGrant(invocation.settings.resources, ResourceGrant::Lifetime::short_lived)
          .resources();
  double ended = 0;
  const BatchReport batch =
      run_batch(group, items, make_image, resources, [&](Index i, const Outcome& outcome) {
        tell_of(console, items[i], outcome);
        console.progress("batch", ++ended / static_cast<double>(items.size()));
      });
  print_batch(console, items, batch, {console, group, {.memory = resources.memory}});
}

void run_batch_transform(const Invocation& invocation, Console& console) {
  const std::vector<Step> steps = steps_of(invocation.settings);
  run_files(invocation, invocation.operands, console, [&](const WorkItem& item) {
    return transformed(item.input, item.output, item.settings, steps);
  });
}

void run_batch_infer(const Invocation& invocation, Console& console) {
  const Model model = Model::load(invocation.operands[0]);
  const std::vector<Step> steps = steps_of(invocation.settings);
  run_files(
      invocation, std::span(invocation.operands).subspan(1), console,
      [&](const WorkItem& item) { return inferred(model, item.input, item.settings, steps); });
}

// It takes all of the command's options, and many files in place of its last two operands.
Command for_many(Command command, std::string examples, void (*run)(const Invocation&, Console&)) {
  command.name = "batch " + command.name;
  command.operands.resize(command.operands.size() - 2);
  command.operands.push_back(
      {"INPUTS", "Folders, globs, images, or a CSV with a column called image", "", true});
  command.operands.push_back(
      {"OUT", "A path with {name}, {folder} or {number}, which the paths in options may have too"});
  command.examples = std::move(examples);
  command.run = run;
  return command;
}

}  // namespace

Command batch_transform_command() {
  return for_many(transform_command(),
                  "  tilewise batch transform slides/ 'small/{name}.png' --mpp 8\n"
                  "  tilewise batch transform 'cases/*/scan.nii.gz' 'out/{folder}.zarr'",
                  run_batch_transform);
}

Command batch_infer_command() {
  return for_many(infer_command(),
                  "  tilewise batch infer unet.onnx slides/ 'masks/{name}.tif' --argmax --preview "
                  "'masks/{name}.png'\n"
                  "  mpirun -n 16 tilewise batch infer resnet.onnx slides.csv 'scores/{name}.json'",
                  run_batch_infer);
}

}  // namespace tilewise::cli
