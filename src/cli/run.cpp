#include <csignal>

#include "base/error.hpp"
#include "cli/command.hpp"
#include "cli/heap.hpp"
#include "cluster/launch.hpp"
#include "commands/training.hpp"
#include "io/formats/formats.hpp"
#include "io/location.hpp"
#include "pipeline/resource_grant.hpp"
#include "tilewise/error.hpp"

namespace tilewise::cli {
namespace {

constexpr int kFailure = 1;
constexpr int kUsageError = 2;

std::atomic<bool> interrupted = false;

bool must_stop() { return interrupted || is_out_of_memory(); }

void handle_signals() {
  for (const int number : {SIGINT, SIGTERM, SIGHUP}) {
    // Under nohup, a hang-up stays ignored.
    if (std::signal(number, [](int) { interrupted = true; }) == SIG_IGN && number == SIGHUP)
      std::signal(number, SIG_IGN);
  }
  // These would kill the process with its partial file in place. Ignored, they are write errors.
  std::signal(SIGXFSZ, SIG_IGN);
  std::signal(SIGPIPE, SIG_IGN);
}

Wording wording_for(const Invocation& invocation) {
  const std::string& name = invocation.command.name;
  const bool reads_config =
      name == "train" || (name == "plan" && has_extension(invocation.operands[0], ".toml"));
  return reads_config ? as_config_key : as_flag;
}

int run_in(Launch& launch, Invocation& invocation) {
  invocation.group = &launch.group();
  Console console(invocation.json, invocation.quiet, launch.group().is_root());
  Resources& resources = invocation.settings.resources;
  resources.whole_process = true;
  resources.cancelled = must_stop;
  resources.on_progress = [&](std::string_view stage, double fraction) {
    console.progress(stage, fraction);
  };
  resources.on_warning = [&](std::string_view message) { console.warn(message); };
  launch.share_machines(resources);
  set_process_budget(resources.memory);
  if (invocation.command.runs_on_all_ranks || launch.group().is_root())
    invocation.command.run(invocation, console);
  return console.has_errors() ? kFailure : 0;
}

int end_after(Launch& launch, const Error& caught, const Wording& wording) {
  const Error cause = is_out_of_memory() ? out_of_memory() : caught;
  const Error error = launch.error_to_show({cause.kind(), cause.message().text(wording)});
  print_error(error.what());
  const int status = error.kind() == ErrorKind::usage ? kUsageError : kFailure;
  launch.abort(status);
  return status;
}

}  // namespace

int run(int argc, const char* const* argv) {
  prepare_heap();
  handle_signals();
  silence_libtiff();
  Launch launch;
  std::optional<Invocation> invocation;
  const auto end = [&](const Error& error) {
    return end_after(launch, error, invocation ? invocation->settings.resources.wording : as_flag);
  };
  try {
    launch.init(must_stop);
    invocation = parse(argc, argv);
    if (invocation) invocation->settings.resources.wording = wording_for(*invocation);
    const int status = invocation ? run_in(launch, *invocation) : 0;
    launch.finalize();
    return status;
  } catch (const Error& error) {
    return end(error);
  } catch (const std::bad_alloc&) {
    return end(out_of_memory());
  } catch (const std::exception& error) {
    return end({ErrorKind::internal, error.what()});
  }
}

}  // namespace tilewise::cli
