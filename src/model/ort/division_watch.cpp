#include "model/ort/division_watch.hpp"

#include <ucontext.h>

#include <atomic>
#include <csignal>

namespace tilewise {
namespace {

std::atomic<int> all_watches = 0;
std::atomic<Index> unclaimed_faults = 0;
[[gnu::tls_model("initial-exec")]] thread_local std::atomic<bool> has_watch = false;
[[gnu::tls_model("initial-exec")]] thread_local std::atomic<Index> own_faults = 0;

#ifdef __x86_64__

// DIV and IDIV are prefixes, the byte F6 or F7, and an operand: ModRM, SIB and a displacement.
int length_of_division(const uint8_t* code) {
  const uint8_t* at = code;
  while (*at != 0xF6 && *at != 0xF7) ++at;
  const int mode = at[1] >> 6;
  const bool has_sib = mode != 3 && at[1] % 8 == 4;
  const bool is_absolute = mode == 0 && at[has_sib ? 2 : 1] % 8 == 5;
  const int displacement = mode == 1 ? 1 : mode == 2 || is_absolute ? 4 : 0;
  return static_cast<int>(at - code) + (has_sib ? 3 : 2) + displacement;
}

void step_over_division(int /*signal*/, siginfo_t* cause, void* context) {
  if (all_watches == 0 || cause->si_code != FPE_INTDIV) {
    std::signal(SIGFPE, SIG_DFL);
    std::raise(SIGFPE);
    return;
  }
  ++(has_watch ? own_faults : unclaimed_faults);
  auto& registers = static_cast<ucontext_t*>(context)->uc_mcontext.gregs;
  registers[REG_RIP] += length_of_division(static_cast<const uint8_t*>(cause->si_addr));
  registers[REG_RAX] = 0;
}

bool catch_divisions() {
  struct sigaction action = {};
  action.sa_sigaction = step_over_division;
  action.sa_flags = SA_SIGINFO;
  return sigaction(SIGFPE, &action, nullptr) == 0;
}

#else

bool catch_divisions() { return false; }  // Other processors go on by themselves.

#endif

}  // namespace

DivisionWatch::DivisionWatch() : faults_before_(own_faults + unclaimed_faults) {
  [[maybe_unused]] static const bool catches = catch_divisions();
  // Our threads begin with all signals blocked, and a blocked fault is fatal.
  sigset_t fault;
  sigemptyset(&fault);
  sigaddset(&fault, SIGFPE);
  pthread_sigmask(SIG_UNBLOCK, &fault, nullptr);
  has_watch = true;
  ++all_watches;
}

DivisionWatch::~DivisionWatch() {
  has_watch = false;
  --all_watches;
}

bool DivisionWatch::saw_a_fault() const { return own_faults + unclaimed_faults > faults_before_; }

}  // namespace tilewise
