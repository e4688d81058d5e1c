#include "core/file.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <limits>
#include <system_error>
#include <utility>

#include "core/budget.hpp"
#include "core/fail.hpp"

namespace tilewise {
namespace {

struct stat status_of(const File& file) {
  struct stat status{};
  if (fstat(file.descriptor(), &status) != 0) fail_with_errno(file.name(), "examine it");
  return status;
}

std::filesystem::path default_scratch_folder() {
  const char* folder = std::getenv("TMPDIR");
  return folder != nullptr && *folder != '\0' ? folder : "/var/tmp";
}

}  // namespace

void fail_with_errno(std::string_view name, std::string_view action) {
  const int code = errno;
  std::string_view advice;
  if (code == ENOSPC || code == EDQUOT || code == EFBIG)
    advice = "; free space or use another disk";
  if (code == ENOENT || code == ENOTDIR) advice = "; check the path";
  fail(Fault::system, "{}: cannot {}: {}{}", name, action, std::generic_category().message(code),
       advice);
}

File File::open(const std::filesystem::path& path) {
  // Without O_NONBLOCK, opening a named pipe would wait for a writer.
  File file(::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK), path.string());
  if (file.descriptor_ < 0) fail_with_errno(file.name_, "open it");
  if (!S_ISREG(status_of(file).st_mode)) {
    fail(Fault::input, "{}: this is a folder, a pipe or a device; name a file", file.name_);
  }
  return file;
}

File File::scratch(const std::filesystem::path& folder, Index bytes) {
  const std::filesystem::path where = folder.empty() ? default_scratch_folder() : folder;
  std::string path = (where / "tilewise-XXXXXX").string();
  const std::string name = text("the scratch folder {} (--scratch)", where.string());
  File file(mkostemp(path.data(), O_CLOEXEC), name);
  if (file.descriptor_ < 0) fail_with_errno(name, "create a file");
  unlink(path.c_str());
  if (bytes > file.free_space()) {
    fail(Fault::system, "{} has {} free, and {} is needed; free space or use another disk", name,
         format_bytes(file.free_space()), format_bytes(bytes));
  }
  return file;
}

File::File(File&& other) noexcept
    : descriptor_(std::exchange(other.descriptor_, -1)), name_(std::move(other.name_)) {}

File& File::operator=(File&& other) noexcept {
  std::swap(descriptor_, other.descriptor_);
  std::swap(name_, other.name_);
  return *this;
}

File::~File() {
  if (descriptor_ >= 0) close(descriptor_);
}

Index File::size() const { return status_of(*this).st_size; }

Index File::free_space() const {
  struct statvfs disk{};
  const bool known = fstatvfs(descriptor_, &disk) == 0 && disk.f_blocks > 0;
  return known ? static_cast<Index>(disk.f_bavail * disk.f_frsize)
               : std::numeric_limits<Index>::max();
}

Index File::read_some(Index offset, std::span<std::byte> bytes) const {
  Index done = 0;
  while (done < std::ssize(bytes)) {
    const ssize_t count = pread(descriptor_, &bytes[done], bytes.size() - done, offset + done);
    if (count == 0) break;
    if (count < 0 && errno != EINTR) fail_with_errno(name_, "read");
    done += std::max<ssize_t>(count, 0);
  }
  return done;
}

void File::read(Index offset, std::span<std::byte> bytes) const {
  if (read_some(offset, bytes) < std::ssize(bytes)) {
    fail(Fault::input, "{}: the file is truncated: it ends before byte {}; copy it again", name_,
         offset + std::ssize(bytes));
  }
}

void File::write(Index offset, std::span<const std::byte> bytes) const {
  for (Index done = 0; done < std::ssize(bytes);) {
    const ssize_t count = pwrite(descriptor_, &bytes[done], bytes.size() - done, offset + done);
    if (count < 0 && errno != EINTR) fail_with_errno(name_, "write");
    done += std::max<ssize_t>(count, 0);
  }
}

}  // namespace tilewise
