#pragma once

#include <vector>

#include "platform/file.hpp"

namespace tilewise {

/// Scratch space whose stripes go to several files in turn, as the kernel lets only one thread at a
/// time write to a file. It begins as zeros.
class StripedFile {
 public:
  /// Fails unless there is room for `bytes`.
  StripedFile(const std::filesystem::path& folder, Index bytes, Index stripe_bytes, int files);

  void write(Index offset, std::span<const std::byte> bytes) const;
  void read(Index offset, std::span<std::byte> bytes) const;

 private:
  template <class Byte, class Visit>
  void for_each_stripe(Index offset, std::span<Byte> bytes, Visit visit) const;

  Index stripe_bytes_;
  std::vector<File> files_;
};

}  // namespace tilewise
