#include "platform/machine.hpp"

#include <fcntl.h>
#include <malloc.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/resource.h>
#include <unistd.h>

#include <limits>
#include <optional>
#include <thread>
#include <vector>

#include "base/bytes.hpp"
#include "base/parse.hpp"
#include "base/stopwatch.hpp"
#include "base/text.hpp"
#include "platform/file.hpp"

namespace tilewise {
namespace {

namespace fs = std::filesystem;

// A file of /proc or /sys, or "" if it is missing. A stream would take a failed allocation for
// that, and so drop a limit.
std::string read_system_file(const fs::path& path) {
  constexpr size_t kMostBytes = 4 * kKiB;  // Holds the first processor of /proc/cpuinfo.
  const File file(path, O_RDONLY, "");
  std::string content(kMostBytes, '\0');
  content.resize(std::max<ssize_t>(read(*file.descriptor(), content.data(), content.size()), 0));
  return content;
}

// The numbers that the text starts with. A limit of "max" gives none.
std::vector<Index> leading_numbers(const std::string& content, size_t start = 0) {
  std::vector<Index> numbers;
  char* end = nullptr;
  for (const char* at = &content[start];; at = end) {
    const Index value = std::strtoll(at, &end, 10);
    if (end == at) return numbers;
    numbers.push_back(value);
  }
}

std::vector<Index> read_numbers(const fs::path& file) {
  return leading_numbers(read_system_file(file));
}

// The number on the line that starts with the word `key`.
std::optional<Index> read_field(const fs::path& file, const std::string& key) {
  const std::string content = '\n' + read_system_file(file);
  for (const char space : {' ', '\t'}) {
    const size_t at = content.find('\n' + key + space);
    if (at != std::string::npos) return leading_numbers(content, at + 1 + key.size()).at(0);
  }
  return std::nullopt;
}

// The folders of this process's control groups and of their ancestors, in version 1 and 2. They are
// strings, as libstdc++ frees twice if an allocation fails while it appends a long name to a path.
std::vector<std::string> control_groups() {
  std::vector<std::string> folders;
  const std::string groups = read_system_file("/proc/self/cgroup");
  for (const std::string_view line : split(groups, '\n')) {  // id:controllers:path
    const size_t first = line.find(':');
    const size_t second = line.find(':', first + 1);
    if (second == std::string::npos) continue;
    folders.push_back(text("/sys/fs/cgroup/{}/", line.substr(first + 1, second - first - 1)));
    for (const fs::path& part : fs::path(line.substr(second + 1)).relative_path())
      folders.push_back(folders.back() + part.string() + "/");
  }
  return folders;
}

Index memory_left_in(const std::string& group) {
  struct Names {
    const char* limit;
    const char* anonymous;  // Page cache is left out: the kernel gives it back on demand.
  };
  for (const Names names : {Names{"memory.max", "anon"}, {"memory.limit_in_bytes", "total_rss"}}) {
    const std::vector<Index> limit = read_numbers(group + names.limit);
    if (limit.empty()) continue;
    return limit[0] - read_field(group + "memory.stat", names.anonymous).value_or(0);
  }
  return std::numeric_limits<Index>::max();
}

Index cores_allowed_by(const std::string& group) {
  std::vector<Index> quota = read_numbers(group + "cpu.max");  // Microseconds, and the period.
  for (const char* name : {"cpu.cfs_quota_us", "cpu.cfs_period_us"}) {
    for (const Index value : read_numbers(group + name)) quota.push_back(value);
  }
  const bool limited = quota.size() == 2 && quota[0] > 0 && quota[1] > 0;
  return limited ? ceil_div(quota[0], quota[1]) : std::numeric_limits<Index>::max();
}

// sysconf has no sizes on Arm, and on AMD gives the sum of a socket's L3 caches. hwloc reads these
// same files, but adds 4 MiB of resident memory.
CacheSizes read_cache_sizes() {
  std::array<Index, 4> bytes_by_level = {0, 32 * kKiB, kMiB, 16 * kMiB};  // Where none is given.
  for (int i = 0;; ++i) {
    const fs::path cache = text("/sys/devices/system/cpu/cpu0/cache/index{}", i);
    const std::string type = read_system_file(cache / "type");
    if (type.empty()) break;
    const Index level = std::strtol(read_system_file(cache / "level").c_str(), nullptr, 10);
    const Index kib = std::strtol(read_system_file(cache / "size").c_str(), nullptr, 10);
    if (!type.starts_with("Instruction") && kib > 0 && level > 0 &&
        level < std::ssize(bytes_by_level))
      bytes_by_level[level] = kib * kKiB;
  }
  return {std::clamp(bytes_by_level[1], 16 * kKiB, 128 * kKiB),
          std::clamp(bytes_by_level[2], 256 * kKiB, 2 * kMiB),
          std::clamp(bytes_by_level[3], 4 * kMiB, 64 * kMiB)};
}

CacheSizes& current_cache_sizes() {
  static CacheSizes sizes = read_cache_sizes();
  return sizes;
}

}  // namespace

const CacheSizes& cache_sizes() { return current_cache_sizes(); }
void set_cache_sizes(const CacheSizes& sizes) { current_cache_sizes() = sizes; }

std::string processor_name() {
  // Virtual machines give many generations one name, so their numbers are part of it.
  constexpr std::string_view kKeys[] = {"model", "cpu family", "CPU implementer", "CPU part"};
  std::string name;
  const std::string processors = read_system_file("/proc/cpuinfo");
  for (const std::string_view line : split(processors, '\n')) {
    if (line.empty()) break;
    if (std::ranges::any_of(kKeys, [&](std::string_view key) { return line.starts_with(key); }))
      name += line.substr(line.find(':') + 1);
  }
  return name.erase(0, name.find_first_not_of(' '));
}

CoreSet allowed_cores() {
  cpu_set_t set;
  const bool has_mask = sched_getaffinity(0, sizeof set, &set) == 0;
  const Index count =
      has_mask ? CPU_SETSIZE : std::min<Index>(sysconf(_SC_NPROCESSORS_ONLN), CPU_SETSIZE);
  CoreSet cores;
  for (Index i = 0; i < count; ++i) cores[i] = !has_mask || CPU_ISSET(i, &set);
  return cores;
}

int available_cores() {
  const auto cores = static_cast<Index>(allowed_cores().count());
  static const Index quota = [] {
    Index least = std::numeric_limits<Index>::max();
    for (const std::string& group : control_groups())
      least = std::min(least, cores_allowed_by(group));
    return least;
  }();
  return static_cast<int>(std::max<Index>(std::min(cores, quota), 1));
}

Index available_memory() {
  const std::optional<Index> kib = read_field("/proc/meminfo", "MemAvailable:");
  Index bytes = kib ? *kib * kKiB : sysconf(_SC_AVPHYS_PAGES) * sysconf(_SC_PAGESIZE);
  for (const std::string& group : control_groups()) bytes = std::min(bytes, memory_left_in(group));
  return std::max<Index>(bytes, 0);
}

#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
// About an idle process's. The sanitizer's own memory would fill any budget.
Index resident_bytes() { return 16 * kMiB; }
Index peak_resident_bytes() { return resident_bytes(); }
#else
Index resident_bytes() { return read_field("/proc/self/status", "VmRSS:").value_or(0) * kKiB; }
Index peak_resident_bytes() { return read_field("/proc/self/status", "VmHWM:").value_or(0) * kKiB; }
#endif

void configure_malloc() {
  // By default glibc raises these limits as it goes, and then keeps tens of megabytes that are
  // free.
  mallopt(M_MMAP_THRESHOLD, kMiB);
  mallopt(M_TRIM_THRESHOLD, 2 * kMiB);
  // Each thread's arena would take 64 MiB of addresses, which `ulimit -v` counts.
  if (rlimit limit{}; getrlimit(RLIMIT_AS, &limit) == 0 && limit.rlim_cur != RLIM_INFINITY)
    mallopt(M_ARENA_MAX, 1);
}

void trim_heap() { malloc_trim(0); }

int thread_id() { return gettid(); }

fs::path program_path() {
  std::error_code ignored;
  return fs::read_symlink("/proc/self/exe", ignored);
}

bool may_read_terminal(int process_id) {
  std::error_code failed;
  const std::string input = fs::read_symlink(text("/proc/{}/fd/0", process_id), failed);
  return failed || input.starts_with("/dev/pts/");
}

void drain_pipe(int descriptor) {
  const Stopwatch watch;
  for (int unread = 0;
       ioctl(descriptor, FIONREAD, &unread) == 0 && unread > 0 && watch.seconds() < 1;)
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
}

}  // namespace tilewise
