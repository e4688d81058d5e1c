#include "io/write/partial.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>

#include "base/error.hpp"
#include "io/location.hpp"
#include "io/write/file_lock.hpp"

namespace tilewise {

namespace fs = std::filesystem;

void check_not_an_input(const fs::path& path, const fs::path& partial,
                        std::span<const fs::path> inputs) {
  for (const fs::path& input : inputs) {
    const fs::path file = Location::of(input).file;
    if (overlap(path, file) || overlap(partial, file)) fail_as_input(path.string(), input);
  }
}

void fail_as_input(std::string_view name, const fs::path& input) {
  fail(ErrorKind::usage, "{}: this would replace the input {}; choose another name", name,
       input.string());
}

void fail_as_existing(std::string_view name) {
  throw Error(ErrorKind::system,
              text("{}: it exists; choose another name, or pass --overwrite", name), EEXIST);
}

bool lock_partial(const File& opened, const fs::path& partial) {
  if (try_lock(opened) == LockResult::held_by_another)
    fail(ErrorKind::system, "{}: another run is writing it; wait, or choose another name",
         opened.name());
  struct stat held{};
  struct stat named{};
  if (fstat(*opened.descriptor(), &held) != 0) fail_with_errno(opened.name(), "create it");
  // The last holder may have renamed or removed it between our open and our lock.
  return stat(partial.c_str(), &named) == 0 && held.st_ino == named.st_ino;
}

void sync_folder_of(const fs::path& path) {
  const File folder(fs::absolute(path).parent_path(), O_RDONLY, "");
  fsync(*folder.descriptor());  // Some file systems cannot sync a folder, and need not.
}

}  // namespace tilewise
