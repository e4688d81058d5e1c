#include <malloc.h>

#include <csignal>
#include <cstdlib>

#include "backend/cpu/simd.hpp"
#include "cli/command.hpp"
#include "core/budget.hpp"
#include "io/tiff/tiff.hpp"
#include "tilewise/error.hpp"

namespace tilewise::cli {
namespace {

constexpr int kFailure = 1;
constexpr int kUsageError = 2;

std::atomic<bool> interrupted = false;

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

// By default glibc raises these limits as it goes, and then keeps tens of megabytes that are free.
void bound_malloc() {
  mallopt(M_MMAP_THRESHOLD, kMiB);
  mallopt(M_TRIM_THRESHOLD, 2 * kMiB);
}

}  // namespace

int run(int argc, const char* const* argv) {
  bound_malloc();
  handle_signals();
  silence_libtiff();
  try {
    std::optional<Invocation> invocation = parse(argc, argv);
    if (!invocation) return 0;
    if (const char* target = std::getenv("TILEWISE_SIMD")) cpu::use_simd_target(target);
    Console console(invocation->json, invocation->quiet);
    Resources& resources = invocation->settings.resources;
    resources.whole_process = true;
    resources.cancelled = [] { return interrupted.load(); };
    resources.on_progress = [&](std::string_view stage, double fraction) {
      console.progress(stage, fraction);
    };
    resources.on_warning = [&](std::string_view message) { console.warn(message); };
    invocation->command.run(*invocation, console);
    return 0;
  } catch (const Error& error) {
    print_error(error.what());
    return error.kind() == Error::Kind::usage ? kUsageError : kFailure;
  } catch (const std::bad_alloc&) {
    print_error("the system ran out of memory; lower --memory");
  } catch (const std::exception& error) {
    print_error(error.what());
  }
  return kFailure;
}

}  // namespace tilewise::cli
