#pragma once

#include <filesystem>
#include <string_view>
#include <vector>

namespace tilewise {

/// The folders that a thread may read files in. Every File checks the resolved path that it opened,
/// so neither a symbolic link nor a path stored in another file can escape them.
class Sandbox {
 public:
  /// The folders must exist.
  explicit Sandbox(std::vector<std::filesystem::path> folders);

  /// Returns this thread's sandbox, which `start_thread` passes on. Null lets it read anything. The
  /// sandbox must outlive the work of those threads.
  static const Sandbox*& current();

  /// Fails if the path leads outside, whether or not it exists. Messages call it `name`.
  void check(const std::filesystem::path& path, std::string_view name) const;
  void check(int descriptor, std::string_view name) const;
  /// Refuses a file whose library would follow references in it that we cannot check.
  [[noreturn]] static void refuse(std::string_view name, std::string_view why);

 private:
  std::vector<std::filesystem::path> folders_;
};

}  // namespace tilewise
