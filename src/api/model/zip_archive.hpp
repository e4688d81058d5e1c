#pragma once

#include "platform/file.hpp"

struct zip;

namespace tilewise {

/// A zip file, through libzip, which is loaded only for it.
class ZipArchive {
 public:
  explicit ZipArchive(const std::filesystem::path& path);

  std::vector<std::string> names() const;
  /// Copies a member to a new file, and verifies its checksum.
  void extract(const std::string& name, const std::filesystem::path& to) const;

 private:
  File file_;
  std::shared_ptr<zip> archive_;
};

}  // namespace tilewise
