#include "platform/sandbox.hpp"

#include <algorithm>

#include "base/error.hpp"

namespace tilewise {

Sandbox::Sandbox(std::vector<std::filesystem::path> folders) : folders_(std::move(folders)) {
  for (std::filesystem::path& folder : folders_) folder = std::filesystem::canonical(folder);
}

const Sandbox*& Sandbox::current() {
  thread_local const Sandbox* own = nullptr;
  return own;
}

void Sandbox::check(const std::filesystem::path& path, std::string_view name) const {
  std::error_code failed;
  const std::filesystem::path place = std::filesystem::weakly_canonical(path, failed);
  if (failed == std::errc::not_enough_memory) throw std::bad_alloc();
  const auto holds_it = [&](const std::filesystem::path& folder) {
    return std::ranges::mismatch(folder, place).in1 == folder.end();
  };
  if (failed || std::ranges::none_of(folders_, holds_it))
    fail(ErrorKind::input, "{}: this leads outside the data root; copy it there", name);
}

void Sandbox::check(int descriptor, std::string_view name) const {
  check(text("/proc/self/fd/{}", descriptor), name);
}

void Sandbox::refuse(std::string_view name, std::string_view why) {
  fail(ErrorKind::input, "{}: {}, which could lie outside the data root; convert it first", name,
       why);
}

}  // namespace tilewise
