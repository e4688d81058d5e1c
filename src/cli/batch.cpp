#include "cluster/batch/batch.hpp"

#include "cli/results.hpp"
#include "core/allowance.hpp"
#include "io/json.hpp"

namespace tilewise::cli {
namespace {

using Status = Outcome::Status;

constexpr const char* kStatusNames[] = {"done", "skipped", "failed"};

void tell_of(Console& console, const Errand& errand, const Outcome& outcome) {
  const std::string input = errand.input.string();
  const auto about = [&](const std::string& message) {
    return message.starts_with(input) ? message : input + ": " + message;
  };
  for (const std::string& warning : outcome.warnings) console.warn(about(warning));
  if (outcome.status == Status::failed) console.complain(about(outcome.error));
  if (outcome.status == Status::done)
    console.say(text("Wrote {} in {} s.", errand.output.string(), fixed(outcome.seconds, 1)));
}

// One file at a time, as the objects of a long batch would pass the budget.
void print_files(Console& console, const Errands& errands, std::span<const Outcome> outcomes) {
  for (Index i = 0; i < std::ssize(outcomes); ++i) {
    const Outcome& outcome = outcomes[i];
    console.print_json_part(
        (i > 0 ? "," : "") +
        to_text(Json{{"input", errands.input(i)},
                     {"output", errands[i].output.string()},
                     {"status", kStatusNames[static_cast<int>(outcome.status)]},
                     {"rank", outcome.rank},
                     {"seconds", outcome.seconds},
                     {"error", outcome.error.empty() ? Json() : Json(outcome.error)},
                     {"warnings", outcome.warnings}}));
  }
}

void print_batch(Console& console, const Errands& errands, const BatchReport& batch,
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
    print_files(console, errands, outcomes);
    return console.print_json("]}");
  }
  console.say(text("{} done, {} finished before, and {} failed, in {}. {}", count(Status::done),
                   count(Status::skipped), count(Status::failed),
                   format_duration(console.seconds_elapsed()), report.describe_peak()));
  for (Index i = 0; i < std::ssize(outcomes); ++i) {
    if (outcomes[i].status == Status::failed) console.say("  Failed: " + errands.input(i));
  }
}

// The operands are the inputs, and then the pattern.
void run_files(const Invocation& invocation, std::span<const std::string> operands,
               Console& console, const BatchRecipe& recipe) {
  Group& group = *invocation.group;
  const Errands errands(group, operands.first(operands.size() - 1), operands.back(),
                        invocation.settings);
  const Resources resources =
      Allowance(invocation.settings.resources, Allowance::Term::brief).resources();
  double ended = 0;
  const BatchReport batch =
      run_batch(group, errands, recipe, resources, [&](Index i, const Outcome& outcome) {
        tell_of(console, errands[i], outcome);
        console.progress("batch", ++ended / static_cast<double>(errands.size()));
      });
  print_batch(console, errands, batch, {console, group, {.memory = resources.memory}});
}

void run_batch_transform(const Invocation& invocation, Console& console) {
  const std::vector<Step> steps = steps_of(invocation.settings);
  run_files(invocation, invocation.operands, console, [&](const Errand& errand) {
    return transformed(errand.input, errand.settings, steps);
  });
}

void run_batch_infer(const Invocation& invocation, Console& console) {
  const Model model = Model::load(invocation.operands[0]);
  const std::vector<Step> steps = steps_of(invocation.settings);
  run_files(
      invocation, std::span(invocation.operands).subspan(1), console,
      [&](const Errand& errand) { return inferred(model, errand.input, errand.settings, steps); });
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
