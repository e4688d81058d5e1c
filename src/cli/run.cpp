#include <csignal>
#include <cstdlib>

#include "backend/cpu/simd.hpp"
#include "base/error.hpp"
#include "cli/command.hpp"
#include "cli/heap.hpp"
#include "cluster/launch.hpp"
#include "io/formats/tiff/tiff.hpp"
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

int run_in(Launch& launch, Invocation& invocation) {
  if (const char* target = std::getenv("TILEWISE_SIMD")) cpu::use_simd_target(target);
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
  if (invocation.command.takes_all_ranks || launch.group().is_root())
    invocation.command.run(invocation, console);
  return console.has_errors() ? kFailure : 0;
}

Error out_of_memory() {
  return {ErrorKind::system, "the system ran out of memory; lower --memory"};
}

int end_after(Launch& launch, const Error& caught) {
  const Error error = launch.error_to_show(caught);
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
  try {
    launch.init(must_stop);
    std::optional<Invocation> invocation = parse(argc, argv);
    const int status = invocation ? run_in(launch, *invocation) : 0;
    launch.finalize();
    return status;
  } catch (const Error& error) {
    return end_after(launch, is_out_of_memory() ? out_of_memory() : error);
  } catch (const std::bad_alloc&) {
    return end_after(launch, out_of_memory());
  } catch (const std::exception& error) {
    return end_after(
        launch, is_out_of_memory() ? out_of_memory() : Error(ErrorKind::internal, error.what()));
  }
}

}  // namespace tilewise::cli
