#include "io/write/output_folder.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>

#include "base/error.hpp"
#include "io/write/output_file.hpp"
#include "platform/file_system.hpp"
#include "platform/permissions.hpp"

namespace tilewise {
namespace {

namespace fs = std::filesystem;

bool exists_or_is_link(const fs::path& path) {
  std::error_code ignored;
  return fs::exists(fs::symlink_status(path, ignored));
}

bool is_replaceable(const fs::path& folder, OutputFolder::MarkerFiles markers) {
  std::error_code error;
  if (!fs::is_directory(folder, error)) return false;
  const bool is_empty = fs::is_empty(folder, error);
  throw_if_out_of_memory(error);
  return is_empty ||
         std::ranges::any_of(markers, [&](auto name) { return exists_or_is_link(folder / name); });
}

// A result keeps the mode of the one before, which may forbid removing what is in it.
void remove_tree(const fs::path& path, std::error_code& error) {
  if (fs::remove_all(path, error); error != std::errc::permission_denied) return;
  const auto allow = [&](const fs::path& folder) {
    if (fs::is_directory(fs::symlink_status(folder, error)))
      fs::permissions(folder, fs::perms::owner_all, fs::perm_options::add, error);
  };
  allow(path);
  for (fs::recursive_directory_iterator entry(path, error), end; entry != end;
       entry.increment(error))
    allow(entry->path());
  fs::remove_all(path, error);
}

// The marker files are removed last, so that the next run still recognises what a kill leaves
// behind.
std::error_code empty_folder(const fs::path& folder, OutputFolder::MarkerFiles markers) {
  std::error_code error;
  for (const int are_markers : {0, 1}) {
    for (const fs::path& entry : fs::directory_iterator(folder, error)) {
      if (std::ranges::count(markers, entry.filename().native()) == are_markers)
        remove_tree(entry, error);
      if (error) return error;
    }
  }
  return error;
}

File open_locked_folder(const fs::path& partial, const std::string& name, mode_t mode) {
  while (true) {
    if (mkdir(partial.c_str(), mode) != 0 && errno != EEXIST) fail_with_errno(name, "create it");
    File folder(partial, O_RDONLY | O_DIRECTORY | O_NOFOLLOW, name);
    if (*folder.descriptor() < 0 && errno != ENOENT) fail_with_errno(partial.string(), "open it");
    if (*folder.descriptor() >= 0 && lock_partial(folder, partial)) return folder;
  }
}

}  // namespace

OutputFolder::OutputFolder(const fs::path& path, bool overwrite, std::span<const fs::path> inputs,
                           MarkerFiles markers)
    : path_(path),
      partial_(path.string() + ".partial"),
      overwrite_(overwrite),
      markers_(markers),
      handle_(-1, "") {
  check_not_an_input(path_, partial_, inputs);
  check_target();
  const bool replaces = exists_or_is_link(path_);
  handle_ = open_locked_folder(partial_, path.string(), replaces ? S_IRWXU : 0777);
  if (!is_replaceable(partial_, markers))
    throw SystemError(partial_.string(), "this folder is in the way")
        .with_hint("move it, or choose another name");
  // An earlier run may have left the folder open to others.
  if (struct stat status{}; replaces && fstat(*handle_.descriptor(), &status) == 0)
    fchmod(*handle_.descriptor(), S_IRWXU | (status.st_mode & S_ISGID));
}

OutputFolder::~OutputFolder() {
  std::error_code ignored;
  if (!keeps_partial_) remove_tree(partial_, ignored);
}

void OutputFolder::check_target() const {
  if (!exists_or_is_link(path_)) return;
  if (!is_replaceable(path_, markers_)) {
    throw SystemError(path_.string(),
                      "this exists and is not of that format, so it is not replaced")
        .with_hint("choose another name");
  }
  if (!overwrite_) fail_as_existing(path_.string());
}

void OutputFolder::clear() const {
  errno = empty_folder(partial_, markers_).value();
  if (errno != 0) fail_with_errno(partial_.string(), "remove it");
}

void OutputFolder::write_file(const std::string& name, std::span<const std::byte> bytes) const {
  const auto create = [&] {
    return openat(*handle_.descriptor(), name.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC,
                  0666);
  };
  int descriptor = create();
  if (descriptor < 0 && errno == ENOENT) {
    for (size_t end = name.find('/'); end != std::string::npos; end = name.find('/', end + 1)) {
      if (mkdirat(*handle_.descriptor(), name.substr(0, end).c_str(), 0777) != 0 && errno != EEXIST)
        fail_with_errno(handle_.name(), "write");
    }
    descriptor = create();
  }
  if (descriptor < 0) fail_with_errno(handle_.name(), "write");
  File(descriptor, handle_.name()).write(0, bytes);
}

// One call for the whole disk takes far less time than one for each of many small files.
void OutputFolder::sync() const { sync_file_system(handle_); }

void OutputFolder::commit() {
  check_target();
  if (exists_or_is_link(path_)) copy_permissions_of_tree(path_, partial_);
  if (!exists_or_is_link(path_)) {
    move(partial_, path_);
  } else if (!swap_with_earlier()) {
    replace_by_two_renames();
  }
  keeps_partial_ = true;
  sync_folder_of(path_);
}

void OutputFolder::move(const fs::path& from, const fs::path& to) const {
  if (std::rename(from.c_str(), to.c_str()) != 0) fail_with_errno(handle_.name(), "create it");
}

// The earlier result becomes the partial one, which the next run removes if this one cannot.
bool OutputFolder::swap_with_earlier() {
  const File earlier(path_, O_RDONLY | O_DIRECTORY | O_NOFOLLOW, handle_.name());
  if (*earlier.descriptor() < 0 || try_lock(earlier) != LockResult::taken ||
      !exchange_paths(partial_, path_))
    return false;
  keeps_partial_ = true;
  sync_folder_of(path_);
  fchmod(*earlier.descriptor(), S_IRWXU);
  if (!empty_folder(partial_, markers_)) rmdir(partial_.c_str());
  return true;
}

// This serves for a link, for a folder that someone has locked, and on a file system without an
// atomic exchange.
void OutputFolder::replace_by_two_renames() const {
  std::string aside = path_.string() + ".replaced-XXXXXX";
  if (mkdtemp(aside.data()) == nullptr) fail_with_errno(handle_.name(), "replace it");
  const fs::path earlier = aside / path_.filename();
  try {
    move(path_, earlier);
    move(partial_, path_);
  } catch (...) {
    std::rename(earlier.c_str(), path_.c_str());
    rmdir(aside.c_str());
    throw;
  }
  sync_folder_of(path_);
  std::error_code ignored;
  remove_tree(aside, ignored);
}

}  // namespace tilewise
