#include "runtime/striped_file.hpp"

#include <unistd.h>

#include "base/error.hpp"

namespace tilewise {

StripedFile::StripedFile(const std::filesystem::path& folder, Index bytes, Index stripe_bytes,
                         int files)
    : stripe_bytes_(stripe_bytes) {
  const Index stripes = ceil_div(bytes, stripe_bytes);
  while (std::ssize(files_) < std::min<Index>(files, stripes)) {
    const File& file = files_.emplace_back(File::scratch(folder, bytes));
    if (ftruncate(*file.descriptor(), ceil_div(stripes, files) * stripe_bytes) != 0)
      fail_with_errno(file.name(), "write");
  }
}

template <class Byte, class Visit>
void StripedFile::for_each_stripe(Index offset, std::span<Byte> bytes, Visit visit) const {
  while (!bytes.empty()) {
    const Index stripe = offset / stripe_bytes_;
    const Index within = offset % stripe_bytes_;
    const Index count = std::min(std::ssize(bytes), stripe_bytes_ - within);
    visit(files_[stripe % files_.size()], stripe / std::ssize(files_) * stripe_bytes_ + within,
          bytes.first(count));
    offset += count;
    bytes = bytes.subspan(count);
  }
}

void StripedFile::write(Index offset, std::span<const std::byte> bytes) const {
  for_each_stripe(offset, bytes, std::mem_fn(&File::write));
}

void StripedFile::read(Index offset, std::span<std::byte> bytes) const {
  for_each_stripe(offset, bytes, std::mem_fn(&File::read));
}

}  // namespace tilewise
