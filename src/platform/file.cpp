#include "platform/file.hpp"

#include <fcntl.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <chrono>
#include <cstdlib>
#include <deque>
#include <functional>
#include <limits>
#include <mutex>
#include <system_error>
#include <utility>

#include "base/bytes.hpp"
#include "base/error.hpp"
#include "platform/process_lock.hpp"
#include "platform/sandbox.hpp"

namespace tilewise {
namespace {

constexpr size_t kMostOpenInputs = 64;

// Makes the holder first, so that nothing can fail between opening a file and owning it.
File::Descriptor owning(const std::function<int()>& open) {
  const std::shared_ptr<int> descriptor(new int(-1), [](const int* number) {
    if (*number >= 0) close(*number);
    delete number;
  });
  *descriptor = open();
  return descriptor;
}

struct stat status_of(int descriptor, std::string_view name) {
  struct stat status{};
  if (fstat(descriptor, &status) != 0) fail_with_errno(name, "examine it");
  return status;
}

// Negative if that fails, and errno then says why.
File::Descriptor open_to_read(const std::filesystem::path& path, std::string_view name) {
  const Sandbox* sandbox = Sandbox::current();
  if (sandbox != nullptr)
    sandbox->check(path, name);  // So that no error tells what exists outside.
  // Without O_NONBLOCK, opening a named pipe would wait for a writer.
  File::Descriptor descriptor =
      owning([&] { return open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK); });
  if (sandbox != nullptr && *descriptor >= 0) sandbox->check(*descriptor, name);
  return descriptor;
}

File::Descriptor open_regular(const std::filesystem::path& path, std::string_view name) {
  File::Descriptor descriptor = open_to_read(path, name);
  if (*descriptor < 0) fail_with_errno(name, "open it");
  if (!S_ISREG(status_of(*descriptor, name).st_mode)) {
    throw InputError(name, "this is a folder, a pipe or a device").with_hint("name a file");
  }
  return descriptor;
}

// The inputs that are open, oldest first. It outlives files that are destroyed at exit.
auto& open_inputs = *new std::deque<File::Descriptor>;

std::filesystem::path default_scratch_folder() {
  const char* folder = std::getenv("TMPDIR");
  return folder != nullptr && *folder != '\0' ? folder : "/var/tmp";
}

Message scratch_subject(const std::filesystem::path& folder) {
  return message("the scratch folder {} ({})", folder.string(), option("scratch"));
}

}  // namespace

std::string fingerprint_of(const std::filesystem::path& file) {
  struct stat status{};
  if (stat(file.c_str(), &status) != 0) return "missing";
  return text("{} bytes, changed at {}.{}", status.st_size, status.st_mtim.tv_sec,
              status.st_mtim.tv_nsec);
}

void fail_with_errno(const Message& subject, std::string_view action) {
  const int code = errno;
  const bool is_full = code == ENOSPC || code == EDQUOT || code == EFBIG;
  const bool is_missing = code == ENOENT || code == ENOTDIR;
  throw SystemError(
      {subject, message("cannot {}: {}", action, std::generic_category().message(code)),
       is_full      ? "free space or use another disk"
       : is_missing ? "check the path"
                    : ""},
      code);
}

class File::Input {
 public:
  explicit Input(const std::filesystem::path& path) {
    const Descriptor descriptor = open_regular(path, path.string());
    path_ = std::filesystem::absolute(path);
    version_ = version_of(*descriptor);
    keep(descriptor);
  }
  Input(const Input&) = delete;
  ~Input() {
    const ProcessLock lock;
    std::erase(open_inputs, descriptor_.lock());
  }

  // Each core remembers its last one, so that its reads of one file take no shared lock. A
  // thread_local would abort the process if there were no memory to register its destructor.
  Descriptor descriptor() {
    struct alignas(kCacheLine) Last {
      std::mutex mutex;
      Index id = 0;
      std::weak_ptr<const int> descriptor;
    };
    static auto& by_core = *new std::array<Last, 64>;  // Threads may read while the process exits.
    Last& last = by_core[static_cast<size_t>(sched_getcpu()) % by_core.size()];
    const std::unique_lock lock(last.mutex, std::try_to_lock);  // A fork may leave it locked.
    if (!lock) return find_or_reopen();
    if (Descriptor held = last.id == id_ ? last.descriptor.lock() : nullptr) return held;
    Descriptor found = find_or_reopen();
    last.id = id_;
    last.descriptor = found;
    return found;
  }

  // Many small reads share one look.
  void check_after_read(int descriptor) {
    constexpr std::chrono::microseconds kBetweenLooks{50};
    const auto now = std::chrono::steady_clock::now();
    if (now < next_look_.load(std::memory_order_relaxed)) return;
    check_version(descriptor);
    next_look_.store(now + kBetweenLooks, std::memory_order_relaxed);
  }

 private:
  using Version = std::array<Index, 3>;

  // It is no ErrorKind::input, which --skip-damaged would take for damage.
  void check_version(int descriptor) const {
    if (version_of(descriptor) == version_) return;
    throw SystemError(path_.string(), "the file has changed since it was opened")
        .with_hint("open it again");
  }

  Version version_of(int descriptor) const {
    const struct stat status = status_of(descriptor, path_.string());
    return {status.st_size, status.st_mtim.tv_sec, status.st_mtim.tv_nsec};
  }

  Descriptor find_or_reopen() {
    if (const ProcessLock lock; Descriptor held = descriptor_.lock()) return held;
    const Descriptor again = open_regular(path_, path_.string());
    check_version(*again);
    return keep(again);
  }

  Descriptor keep(const Descriptor& descriptor) {
    const ProcessLock lock;
    if (Descriptor held = descriptor_.lock()) return held;  // Another thread was quicker.
    if (open_inputs.size() == kMostOpenInputs) open_inputs.pop_front();
    descriptor_ = open_inputs.emplace_back(descriptor);
    return descriptor;
  }

  static inline std::atomic<Index> count = 0;

  Index id_ = ++count;
  std::filesystem::path path_;
  Version version_{};
  std::atomic<std::chrono::steady_clock::time_point> next_look_;
  std::weak_ptr<const int> descriptor_;
};

File File::open(const std::filesystem::path& path) {
  File file(-1, path.string());
  file.input_ = std::make_shared<Input>(path);
  return file;
}

std::optional<File> File::open_briefly(const std::filesystem::path& path) {
  File file(-1, path.string());
  file.descriptor_ = open_to_read(path, file.name_);
  if (*file.descriptor_ >= 0) return file;
  if (errno != ENOENT && errno != ENOTDIR) fail_with_errno(file.name_, "open it");
  return std::nullopt;
}

File File::in_memory(std::string name) {
  return {memfd_create("tilewise", MFD_CLOEXEC), std::move(name)};
}

File File::scratch(const std::filesystem::path& folder, Index bytes) {
  const std::filesystem::path where = folder.empty() ? default_scratch_folder() : folder;
  std::string path = (where / "tilewise-XXXXXX").string();
  const Message name = scratch_subject(where);
  File file(-1, where.string());
  file.subject_ = name;
  file.descriptor_ = owning([&] { return mkostemp(path.data(), O_CLOEXEC); });
  if (*file.descriptor_ < 0) fail_with_errno(name, "create a file");
  unlink(path.c_str());
  if (bytes > file.free_space()) {
    throw SystemError("{} has {} free, and {} is needed", name, format_bytes(file.free_space()),
                      format_bytes(bytes))
        .with_hint("free space or use another disk");
  }
  return file;
}

Index File::scratch_free_space(const std::filesystem::path& folder) {
  const std::filesystem::path where = folder.empty() ? default_scratch_folder() : folder;
  std::error_code error;
  const std::filesystem::space_info space = std::filesystem::space(where, error);
  return error || access(where.c_str(), W_OK) != 0 ? 0 : static_cast<Index>(space.available);
}

TemporaryFolder::TemporaryFolder(const std::filesystem::path& scratch) {
  const std::filesystem::path where = scratch.empty() ? default_scratch_folder() : scratch;
  std::string path = (where / "tilewise-XXXXXX").string();
  if (mkdtemp(path.data()) == nullptr) fail_with_errno(scratch_subject(where), "create a folder");
  path_ = path;
}

TemporaryFolder::~TemporaryFolder() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

File::File(int descriptor, std::string name)
    : descriptor_(owning([=] { return descriptor; })), name_(std::move(name)) {}

File::File(const std::filesystem::path& path, int flags, std::string name, unsigned mode)
    : name_(std::move(name)) {
  // This comes last, so that nothing can fail once the file is created.
  descriptor_ = owning([&] { return ::open(path.c_str(), flags | O_CLOEXEC, mode); });
}

File::Descriptor File::descriptor() const { return input_ ? input_->descriptor() : descriptor_; }

Index File::size() const { return status_of(*descriptor(), name_).st_size; }

Index File::free_space() const {
  struct statvfs disk{};
  const bool known = fstatvfs(*descriptor(), &disk) == 0 && disk.f_blocks > 0;
  return known ? static_cast<Index>(disk.f_bavail * disk.f_frsize)
               : std::numeric_limits<Index>::max();
}

Index File::read_some(Index offset, std::span<std::byte> bytes) const {
  const Descriptor held = descriptor();
  Index done = 0;
  while (done < std::ssize(bytes)) {
    const ssize_t count = pread(*held, &bytes[done], bytes.size() - done, offset + done);
    if (count == 0) break;
    if (count < 0 && errno != EINTR) fail_with_errno(subject_, "read");
    done += std::max<ssize_t>(count, 0);
  }
  if (input_) input_->check_after_read(*held);
  return done;
}

void File::read(Index offset, std::span<std::byte> bytes) const {
  if (read_some(offset, bytes) < std::ssize(bytes)) {
    throw InputError(name_, "the file is truncated: it ends before byte {}",
                     offset + std::ssize(bytes))
        .with_hint("copy it again");
  }
}

void File::write(Index offset, std::span<const std::byte> bytes) const {
  for (Index done = 0; done < std::ssize(bytes);) {
    const ssize_t count = pwrite(*descriptor_, &bytes[done], bytes.size() - done, offset + done);
    if (count < 0 && errno != EINTR) fail_with_errno(subject_, "write");
    done += std::max<ssize_t>(count, 0);
  }
}

void File::write_behind(Interval written) const {
  constexpr Index kEvery = 16 * kMiB;
  const Index before = std::atomic_ref(written_behind_).fetch_add(written.size());
  if (before / kEvery == (before + written.size()) / kEvery || written.end <= kEvery / 4) return;
  // This starts writing what is dirty, and frees what the calls before have written.
  posix_fadvise(*descriptor_, 0, written.end - kEvery / 4, POSIX_FADV_DONTNEED);
}

}  // namespace tilewise
