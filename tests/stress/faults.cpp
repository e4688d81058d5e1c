// Preloaded into a program, this runs its `main` again and again, each time in a fork in which one
// chosen call goes wrong. faults.py drives it.
//
// Each line of standard input is "KIND NUMBER". The answer is "STATUS CALLS": how the run ended,
// and how many calls of that kind it made. For the number 0, which spoils none, the numbers of
// those that came by a new way follow. The folder that TILEWISE_FAULT_LOGS names gets the run's own
// output, the way to the call that went wrong, and the tally.

#include <dlfcn.h>
#include <execinfo.h>
#include <fcntl.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <csignal>
#include <cstdarg>
#include <cstdio>
#include <cstdlib>
#include <string>
#include <utility>

// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming)
// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): these are glibc's names.
extern "C" {
void* __libc_malloc(size_t);
void* __libc_calloc(size_t, size_t);
void* __libc_realloc(void*, size_t);
void* __libc_memalign(size_t, size_t);
}

namespace {

enum class Kind : char {
  none = 0,
  allocation = 'a',  // Of memory, or of a thread.
  again = 'A',       // The same, and its retry.
  armed = 'n',       // Whenever the driver arms it, one allocation. See Tally.
  thread = 't',
  write = 'w',  // Anything that needs room on a disk.
  kill = 'k',   // SIGKILL, just before a call that changes a disk.
};

using Main = int (*)(int, char**, char**);
constexpr unsigned kSecondsToHang = 3;
constexpr int kCallers = 12;  // Tell one way to a call from another.

// Shared with the parent, and with the driver, which knows the layout.
struct Tally {
  std::atomic<int> armed;  // 2: fail a new way, and its retry. 1: fail the last way, once.
  int process;
  int last_way;
  std::array<std::atomic<int>, 1 << 18> first_by_way;
  std::atomic<long> calls;
};

Main program = nullptr;
Kind chosen = Kind::none;
long victim = 0;
Tally* tally = nullptr;
int way_log = -1;

size_t way_here() {
  std::array<void*, kCallers> callers{};
  backtrace(callers.data(), kCallers);
  return std::hash<std::string_view>()({reinterpret_cast<char*>(callers.data()), sizeof callers}) %
         tally->first_by_way.size();
}

void log_way() {
  std::array<void*, size_t{2} * kCallers> callers{};
  lseek(way_log, 0, SEEK_SET);
  syscall(SYS_ftruncate, way_log, 0);
  backtrace_symbols_fd(callers.data(), backtrace(callers.data(), callers.size()), way_log);
}

// How often this allocation is to fail.
int spring_trap() {
  if (chosen != Kind::armed || tally->armed == 0) return 0;
  const size_t way = way_here();
  const bool is_due =
      tally->armed == 1 ? std::cmp_equal(way, tally->last_way) : tally->first_by_way[way] == 0;
  const int failures = is_due ? tally->armed.exchange(0) : 0;
  if (failures == 0) return 0;
  tally->first_by_way[way] = 1;
  tally->last_way = static_cast<int>(way);
  ++tally->calls;
  log_way();
  return failures;
}

bool is_victim(Kind kind) {
  if (kind != chosen) return false;
  const long number = ++tally->calls;
  if (int none = 0; victim == 0) {
    tally->first_by_way[way_here()].compare_exchange_strong(none, static_cast<int>(number));
  }
  if (number == victim) log_way();
  return number == victim;
}

bool lacks_memory(size_t bytes = 0) {
  [[gnu::tls_model("initial-exec")]] thread_local size_t retry = 0;
  const int failures = is_victim(Kind::allocation) ? 1 : is_victim(Kind::again) ? 2 : spring_trap();
  const bool lacks = failures > 0 || (bytes > 0 && std::exchange(retry, 0) == bytes);
  if (failures == 2) retry = bytes;
  if (lacks) errno = ENOMEM;
  return lacks;
}

void before_change() {
  if (is_victim(Kind::kill)) raise(SIGKILL);
}

bool lacks_room(int descriptor = AT_FDCWD) {
  if (descriptor == STDOUT_FILENO || descriptor == STDERR_FILENO) return false;
  before_change();
  return is_victim(Kind::write) && (errno = ENOSPC) != 0;
}

bool cannot_create(int flags) { return (flags & O_CREAT) != 0 && lacks_room(); }

int open_log(const char* name, int how = O_WRONLY | O_CREAT | O_TRUNC) {
  const std::string path = std::string(std::getenv("TILEWISE_FAULT_LOGS")) + "/" + name;
  return open(path.c_str(), how, 0600);
}

int run_on_request(int count, char** words, char** environment) {
  tally = static_cast<Tally*>(mmap(nullptr, sizeof(Tally), PROT_READ | PROT_WRITE, MAP_SHARED,
                                   open_log("tally", O_RDWR), 0));
  way_here();  // The first call loads a library.
  for (char line[32]; std::fgets(line, sizeof line, stdin) != nullptr;) {
    if (static_cast<Kind>(line[0]) != Kind::armed) tally->calls = 0;
    victim = std::strtol(line + 1, nullptr, 10);
    if (fork() == 0) {
      dup2(open_log("output"), STDOUT_FILENO);
      dup2(open_log("errors"), STDERR_FILENO);
      way_log = open_log("way");
      tally->process = getpid();
      chosen = static_cast<Kind>(line[0]);
      if (chosen != Kind::armed) alarm(kSecondsToHang);
      _exit(program(count, words, environment));
    }
    int status = 0;
    wait(&status);
    dprintf(STDOUT_FILENO, "%d %ld", WIFEXITED(status) ? WEXITSTATUS(status) : -WTERMSIG(status),
            tally->calls.load());
    for (size_t way = 0; victim == 0 && way < tally->first_by_way.size(); ++way) {
      if (tally->first_by_way[way] > 0)
        dprintf(STDOUT_FILENO, " %d", tally->first_by_way[way].exchange(0));
    }
    dprintf(STDOUT_FILENO, "\n");
  }
  return 0;
}

}  // namespace

// The function that this one stands before.
#define NEXT(name) reinterpret_cast<decltype(&(name))>(dlsym(RTLD_NEXT, #name))

extern "C" {

int __libc_start_main(Main main, int count, char** words, void* init, void* fini, void* last,
                      void* stack) {
  program = main;
  return NEXT(__libc_start_main)(run_on_request, count, words, init, fini, last, stack);
}

void* malloc(size_t size) { return lacks_memory(size) ? nullptr : __libc_malloc(size); }
void* calloc(size_t count, size_t size) {
  return lacks_memory() ? nullptr : __libc_calloc(count, size);
}
void* realloc(void* old, size_t size) {
  return size > 0 && lacks_memory() ? nullptr : __libc_realloc(old, size);
}
void* aligned_alloc(size_t alignment, size_t size) {
  return lacks_memory(size) ? nullptr : __libc_memalign(alignment, size);
}
int posix_memalign(void** memory, size_t alignment, size_t size) {
  return (*memory = aligned_alloc(alignment, size)) != nullptr ? 0 : ENOMEM;
}
void* mmap(void* place, size_t size, int protection, int flags, int file, off_t offset) {
  return lacks_memory() ? MAP_FAILED : NEXT(mmap)(place, size, protection, flags, file, offset);
}
int pthread_create(pthread_t* thread, const pthread_attr_t* how, void* (*body)(void*), void* data) {
  if (lacks_memory() || is_victim(Kind::thread)) return EAGAIN;
  return NEXT(pthread_create)(thread, how, body, data);
}

ssize_t write(int file, const void* bytes, size_t count) {
  return lacks_room(file) ? -1 : NEXT(write)(file, bytes, count);
}
ssize_t pwrite(int file, const void* bytes, size_t count, off_t offset) {
  return lacks_room(file) ? -1 : NEXT(pwrite)(file, bytes, count, offset);
}
ssize_t pwrite64(int file, const void* bytes, size_t count, off64_t offset) {
  return pwrite(file, bytes, count, offset);
}
ssize_t sendfile(int to, int from, off_t* offset, size_t count) {
  return lacks_room() ? -1 : NEXT(sendfile)(to, from, offset, count);
}
int ftruncate64(int file, off64_t size) { return ftruncate(file, size); }
int ftruncate(int file, off_t size) { return lacks_room() ? -1 : NEXT(ftruncate)(file, size); }
// No test cuts the power, so these need not wait for the disk.
int fsync(int /*file*/) { return lacks_room() ? -1 : 0; }
int syncfs(int /*file*/) { return lacks_room() ? -1 : 0; }

int open(const char* path, int flags, ...) {
  va_list rest;
  va_start(rest, flags);
  const mode_t mode = (flags & O_CREAT) != 0 ? va_arg(rest, mode_t) : 0;
  va_end(rest);
  return cannot_create(flags) ? -1 : NEXT(open)(path, flags, mode);
}
int openat(int folder, const char* path, int flags, ...) {
  va_list rest;
  va_start(rest, flags);
  const mode_t mode = (flags & O_CREAT) != 0 ? va_arg(rest, mode_t) : 0;
  va_end(rest);
  return cannot_create(flags) ? -1 : NEXT(openat)(folder, path, flags, mode);
}
int mkostemp(char* path, int flags) { return lacks_room() ? -1 : NEXT(mkostemp)(path, flags); }
char* mkdtemp(char* path) { return lacks_room() ? nullptr : NEXT(mkdtemp)(path); }
int mkdir(const char* path, mode_t mode) { return lacks_room() ? -1 : NEXT(mkdir)(path, mode); }
int mkdirat(int folder, const char* path, mode_t mode) {
  return lacks_room() ? -1 : NEXT(mkdirat)(folder, path, mode);
}
int rename(const char* from, const char* to) { return lacks_room() ? -1 : NEXT(rename)(from, to); }
int renameat2(int from_folder, const char* from, int to_folder, const char* to, unsigned flags) {
  return lacks_room() ? -1 : NEXT(renameat2)(from_folder, from, to_folder, to, flags);
}

int unlinkat(int folder, const char* path, int flags) {
  before_change();
  return NEXT(unlinkat)(folder, path, flags);
}
int remove(const char* path) {
  before_change();
  return NEXT(remove)(path);
}

}  // extern "C"
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming)
