#include <CLI/CLI.hpp>

#include "base/error.hpp"
#include "cli/command.hpp"
#include "objects/methods/methods.hpp"
#include "transform/steps/steps.hpp"

namespace tilewise::cli {
namespace {

constexpr const char* kTopicTitles[] = {"Input",
                                        "Geometry, in this order",
                                        "Further steps, in the order given",
                                        "Tissue",
                                        "Augmentation",
                                        "Network",
                                        "Objects",
                                        "Detection",
                                        "Output",
                                        "Output",
                                        "Plan",
                                        "Resources",
                                        "Resources"};
constexpr const char* kCommandTopicTitles[] = {"Ranks",    "Ranks", "Service",    "Load",
                                               "Capacity", "Plot",  "Credentials"};
constexpr size_t kHelpColumn = 28;

std::string describe_kind(const StepKind& kind) {
  constexpr size_t kNameWidth = 14;
  constexpr size_t kHelpWidth = 31;
  std::string line = std::string(kind.name).append(kNameWidth - kind.name.size(), ' ');
  line += kind.help;
  if (!kind.parameters.empty()) line.resize(kNameWidth + kHelpWidth, ' ');
  for (const Parameter& parameter : kind.parameters) line += text(" {}", parameter.name);
  return text("  {}\n", line);
}

std::string footer_of(const Command& command) {
  std::string lines;
  if (std::ranges::count(command.topics, Option::Topic::steps) > 0) {
    lines += "Steps, as NAME:VALUE:ARGUMENT=VALUE. The first argument needs no name.\n";
    for (const StepKind& kind : all_steps()) lines += describe_kind(kind);
    lines += '\n';
  }
  if (std::ranges::count(command.topics, Option::Topic::objects) > 0) {
    lines += "Methods of --objects, which are written as steps are.\n";
    for (const objects::Method& method : objects::all_methods())
      lines += describe_kind(method.syntax);
    lines += '\n';
  }
  return lines + "Examples:\n" + command.examples;
}

void add_option(CLI::App& app, const auto& option, const char* title, CommandSettings& settings) {
  const std::string flag = text("--{}", option.name);
  const std::string help(option.help);
  CLI::Option* added = nullptr;
  if (option.value.empty()) {
    added = app.add_flag_callback(flag, [&] { option.set(settings, ""); }, help);
  } else {
    added = app.add_option_function<std::string>(
        flag, [&](const std::string& value) { option.set(settings, value); }, help);
    added->type_name(std::string(option.value));
    added->trigger_on_parse(option.repeats);
  }
  added->group(title);
}

// A repeated operand takes all words that are left, and so those of the last one too.
void add_operands(CLI::App& app, Invocation& invocation) {
  const std::vector<Command::Operand>& operands = invocation.command.operands;
  invocation.operands.resize(operands.size());
  for (size_t i = 0; i < operands.size(); ++i) {
    const Command::Operand& operand = operands[i];
    invocation.operands[i] = operand.default_value;
    if (!operand.is_repeated) {
      app.add_option(operand.name, invocation.operands[i], operand.help)
          ->type_name("")
          ->required(operand.default_value.empty());
      continue;
    }
    const Command::Operand& last = operands.back();
    const auto take = [&invocation, &last, i](const std::vector<std::string>& words) {
      if (i + words.size() < invocation.command.operands.size())
        throw CLI::RequiredError(last.name);
      invocation.operands.resize(i);
      std::ranges::copy(words, std::back_inserter(invocation.operands));
    };
    app.add_option_function<std::vector<std::string>>(operand.name, take, operand.help)
        ->type_name("")
        ->required();
    if (&last != &operand) app.add_option(last.name)->description(last.help)->type_name("");
    return;
  }
}

CLI::App* add_command(CLI::App& parent, Invocation& invocation,
                      std::span<const char* const> words) {
  const Command& command = invocation.command;
  CLI::App& app =
      *parent.add_subcommand(command.name.substr(command.name.find(' ') + 1), command.summary);
  // Declaring every command's options would be a fifth of the time to start.
  if (std::ranges::count(words, app.get_name()) == 0) return &app;
  app.footer(footer_of(command));
  add_operands(app, invocation);
  app.add_flag("--json", invocation.json, "Print the result as one JSON object");
  app.add_flag("--quiet", invocation.quiet, "Print nothing but errors, warnings and JSON");
  const auto add_topics = [&](const auto& topics, auto options,
                              std::span<const char* const> titles) {
    for (const auto topic : topics) {
      for (const auto& option : options) {
        if (option.topic == topic)
          add_option(app, option, titles[static_cast<int>(topic)], invocation.settings);
      }
    }
  };
  add_topics(command.command_topics, command_options(), kCommandTopicTitles);
  for (const std::string_view name : command.options) {
    const Option& option = find_option(name);
    add_option(app, option, kTopicTitles[static_cast<int>(option.topic)], invocation.settings);
  }
  add_topics(command.topics, all_options(), kTopicTitles);
  return &app;
}

// The command or flag that begins most like the word, if one has three letters in common with it.
std::string likely_meaning(const CLI::App& app, const std::string& word) {
  std::vector<std::string> known;
  for (const CLI::App* command : app.get_subcommands({})) known.push_back(command->get_name());
  for (const CLI::Option* option : app.get_options()) known.push_back(option->get_name());
  const auto shared = [&](const std::string& name) {
    return std::ranges::mismatch(name, word).in1 - name.begin();
  };
  const std::string best = std::ranges::max(known, {}, shared);
  return shared(best) >= (word.starts_with("--") ? 5 : 3) ? best : "";
}

[[noreturn]] void refuse(const CLI::App& app, const CLI::ParseError& error) {
  std::string path = "tilewise";
  const CLI::App* level = &app;
  for (; !level->get_subcommands().empty(); path += " " + level->get_name())
    level = level->get_subcommands().front();
  const std::vector<std::string> left = level->remaining();
  if (left.empty()) throw UsageError("{}", error.what()).with_hint("see {} --help", path);
  const std::string& word = left.front();
  const std::string meant = likely_meaning(*level, word);
  const char* problem = word.starts_with('-')                ? "there is no such option"
                        : level->get_subcommands({}).empty() ? "this is one word too many"
                                                             : "there is no such command";
  throw UsageError(word, "{}", problem)
      .with_hint("{}see {} --help", meant.empty() ? "" : text("try {}, or ", meant), path);
}

}  // namespace

std::optional<Invocation> parse(int argc, const char* const* argv) {
  CLI::App app(
      "Transforms images and volumes far larger than memory, and runs, trains and serves CNNs on "
      "them.",
      "tilewise");
  app.set_version_flag("--version", "tilewise " TILEWISE_VERSION);
  app.footer("Start with `tilewise demo`. Each command has its own --help, with examples.");
  app.get_formatter()->column_width(kHelpColumn);
  app.get_formatter()->enable_footer_formatting(false);
  app.require_subcommand(0, 1);
  std::array<Invocation, 14> invocations = {{{demo_command()},
                                             {info_command()},
                                             {transform_command()},
                                             {infer_command()},
                                             {detect_command()},
                                             {plan_command()},
                                             {compare_command()},
                                             {train_command()},
                                             {tune_command()},
                                             {batch_transform_command()},
                                             {batch_infer_command()},
                                             {serve_command()},
                                             {load_command()},
                                             {capacity_command()}}};
  CLI::App* batch = nullptr;
  std::vector<CLI::App*> parsers;
  for (Invocation& invocation : invocations) {
    const bool is_batch = invocation.command.name.starts_with("batch ");
    if (is_batch && batch == nullptr)
      batch = app.add_subcommand("batch", "Transform many images, or run a CNN over each")
                  ->require_subcommand(1);
    parsers.push_back(add_command(is_batch ? *batch : app, invocation, {argv, argv + argc}));
  }

  try {
    app.parse(argc, argv);
  } catch (const CLI::Success& request) {
    app.exit(request);
    return std::nullopt;
  } catch (const CLI::ParseError& error) {
    refuse(app, error);
  }
  for (size_t i = 0; i < parsers.size(); ++i) {
    if (parsers[i]->parsed()) return std::move(invocations[i]);
  }
  throw UsageError(
      "name a command: demo, info, transform, infer, detect, batch, plan, compare, train, tune, "
      "serve, load or capacity")
      .with_hint("see tilewise --help");
}

}  // namespace tilewise::cli
