#include <CLI/CLI.hpp>

#include "cli/command.hpp"
#include "cli/steps.hpp"
#include "core/fail.hpp"

namespace tilewise::cli {
namespace {

constexpr const char* kGroupTitles[] = {"Input",
                                        "Geometry, in this order",
                                        "Further steps, in the order given",
                                        "Tissue",
                                        "Augmentation",
                                        "Network",
                                        "Output",
                                        "Output",
                                        "Plan",
                                        "Resources",
                                        "Resources"};
constexpr size_t kHelpColumn = 28;

void add_option(CLI::App& app, const Option& option, Settings& settings) {
  const std::string flag = text("--{}", option.name);
  const std::string help(option.help);
  CLI::Option* added = nullptr;
  if (option.value.empty()) {
    added = app.add_flag_callback(flag, [&] { option.set(settings, ""); }, help);
  } else {
    added = app.add_option_function<std::string>(
        flag, [&](const std::string& value) { option.set(settings, value); }, help);
    added->type_name(std::string(option.value));
    if (option.name == "flip")
      added->delimiter(',')->multi_option_policy(CLI::MultiOptionPolicy::Join);
    if (option.name == "step" || option.name == "input") added->trigger_on_parse();
  }
  added->group(kGroupTitles[static_cast<int>(option.group)]);
}

void add_command(CLI::App& parent, Invocation& invocation) {
  const Command& command = invocation.command;
  CLI::App& app = *parent.add_subcommand(command.name, command.summary);
  const bool takes_steps = std::ranges::count(command.groups, Option::Group::steps) > 0;
  app.footer((takes_steps ? describe_steps() + "\n" : "") + "Examples:\n" + command.examples);
  invocation.operands.resize(command.operands.size());
  for (size_t i = 0; i < command.operands.size(); ++i) {
    const Command::Operand& operand = command.operands[i];
    invocation.operands[i] = operand.fallback;
    app.add_option(operand.name, invocation.operands[i], operand.help)
        ->type_name("")
        ->required(operand.fallback.empty());
  }
  app.add_flag("--json", invocation.json, "Print the result as one JSON object");
  app.add_flag("--quiet", invocation.quiet, "Print nothing but errors, warnings and JSON");
  for (const Option& option : all_options()) {
    if (std::ranges::count(command.groups, option.group) > 0)
      add_option(app, option, invocation.settings);
  }
}

}  // namespace

std::optional<Invocation> parse(int argc, const char* const* argv) {
  CLI::App app(
      "Transforms images and volumes far larger than memory, and runs and trains CNNs on them.",
      "tilewise");
  app.set_version_flag("--version", "tilewise " TILEWISE_VERSION);
  app.footer("Start with `tilewise demo`. Each command has its own --help, with examples.");
  app.get_formatter()->column_width(kHelpColumn);
  app.get_formatter()->enable_footer_formatting(false);
  app.require_subcommand(0, 1);
  std::array<Invocation, 7> invocations = {{{demo_command()},
                                            {info_command()},
                                            {transform_command()},
                                            {infer_command()},
                                            {plan_command()},
                                            {train_command()},
                                            {tune_command()}}};
  for (Invocation& invocation : invocations) add_command(app, invocation);

  try {
    app.parse(argc, argv);
  } catch (const CLI::Success& request) {
    app.exit(request);
    return std::nullopt;
  } catch (const CLI::ParseError& error) {
    const auto chosen = app.get_subcommands();
    fail(Fault::usage, "{}; see tilewise {}--help", error.what(),
         chosen.empty() ? "" : chosen.front()->get_name() + " ");
  }
  for (Invocation& invocation : invocations) {
    if (app.got_subcommand(invocation.command.name)) return std::move(invocation);
  }
  fail(Fault::usage,
       "name a command: demo, info, transform, infer, plan, train or tune; see tilewise --help");
}

}  // namespace tilewise::cli
