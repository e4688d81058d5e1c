#pragma once

#include <sys/types.h>

#include "platform/file.hpp"

namespace tilewise {

/// Who may use a file or a folder: its owner, its group, its mode and its POSIX ACLs.
class Permissions {
 public:
  /// Follows symbolic links. Returns nothing if there is no such file.
  static std::optional<Permissions> of(const std::filesystem::path& path);

  /// Applies them to a file of ours. Where the system refuses the group or an ACL, the mode is
  /// narrowed, so that nobody gains access.
  void apply_to(const File& file) const;
  /// Counts the bits that are set in the mode.
  int permission_bits() const;

  bool operator==(const Permissions&) const = default;

 private:
  uid_t owner_ = 0;
  gid_t group_ = 0;
  mode_t mode_ = 0;
  std::string access_acl_;
  std::string default_acl_;
};

/// Gives a folder and its contents the permissions of their namesakes in `earlier`. A new file or
/// folder gets the strictest permissions of any file or folder there.
void copy_permissions_of_tree(const std::filesystem::path& earlier,
                              const std::filesystem::path& folder);

}  // namespace tilewise
