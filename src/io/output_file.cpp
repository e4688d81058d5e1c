#include "io/output_file.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>

#include "core/budget.hpp"
#include "core/fail.hpp"

namespace tilewise {
namespace {

namespace fs = std::filesystem;

[[noreturn]] void fail_as_existing(const fs::path& path) {
  throw Error(Fault::system,
              text("{}: the file exists; choose another name, or pass --overwrite", path.string()),
              EEXIST);
}

void check_target(const fs::path& path, const fs::path& partial, bool overwrite,
                  std::span<const fs::path> inputs) {
  std::error_code ignored;
  for (const fs::path& input : inputs) {
    if (fs::equivalent(path, input, ignored) || fs::equivalent(partial, input, ignored)) {
      fail(Fault::usage, "{}: this would replace the input {}; choose another name", path.string(),
           input.string());
    }
  }
  if (fs::exists(path, ignored) && !fs::is_regular_file(path, ignored)) {
    fail(Fault::system, "{}: this is a folder or a device; choose another name", path.string());
  }
  if (!overwrite && fs::exists(fs::symlink_status(path, ignored))) fail_as_existing(path);
}

// A partial file that nobody has locked was left by a killed run, and is replaced.
File open_locked(const fs::path& partial, const std::string& name) {
  while (true) {
    File file(open(partial.c_str(), O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0666), name);
    if (*file.descriptor() < 0) fail_with_errno(name, "create it");
    if (flock(*file.descriptor(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
      fail(Fault::system, "{}: another run is writing it; wait, or choose another name", name);
    }
    struct stat held{};
    struct stat named{};
    if (fstat(*file.descriptor(), &held) != 0) fail_with_errno(name, "create it");
    // The last holder may have renamed or removed the file between our open and our lock.
    if (stat(partial.c_str(), &named) != 0 || held.st_ino != named.st_ino) continue;
    if (held.st_size == 0) return file;
    if (unlink(partial.c_str()) != 0) fail_with_errno(partial.string(), "remove it");
  }
}

}  // namespace

OutputFile::OutputFile(const fs::path& path, bool overwrite, std::span<const fs::path> inputs)
    : path_(path), partial_(path.string() + ".partial"), overwrite_(overwrite), file_(-1, "") {
  check_target(path_, partial_, overwrite, inputs);
  file_ = open_locked(partial_, path.string());
}

OutputFile::~OutputFile() {
  if (!committed_) unlink(partial_.c_str());
}

void OutputFile::sync() const {
  if (fsync(*file_.descriptor()) != 0) fail_with_errno(file_.name(), "write");
}

void OutputFile::commit() {
  // Whoever else writes this name needs our lock, so only a stranger could slip in after the check.
  std::error_code ignored;
  if (!overwrite_ && fs::exists(path_, ignored)) fail_as_existing(path_);
  if (std::rename(partial_.c_str(), path_.c_str()) != 0) fail_with_errno(file_.name(), "create it");
  committed_ = true;
  const File folder(open(fs::absolute(path_).parent_path().c_str(), O_RDONLY | O_CLOEXEC), "");
  fsync(*folder.descriptor());  // Some file systems cannot sync a folder, and need not.
}

void require_space(const File& file, Index bytes) {
  if (bytes > file.free_space()) {
    fail(Fault::system,
         "{}: its disk has {} free, and {} is needed; free space or use another disk", file.name(),
         format_bytes(file.free_space()), format_bytes(bytes));
  }
}

}  // namespace tilewise
