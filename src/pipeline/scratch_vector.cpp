#include "pipeline/scratch_vector.hpp"

namespace tilewise {
namespace {

constexpr Index kLeastBytes = 512 * kKiB;
constexpr Index kAmpleBytes = 16 * kMiB;

}  // namespace

ScratchPages::ScratchPages(Job& job)
    : job_(job), claim_(job.budget().claim(kLeastBytes, kAmpleBytes)) {}

std::byte* ScratchPages::fetch(Index page) {
  if (slots_.empty()) {
    slots_.assign(claim_.granted / kPageBytes, -1);
    memory_ = job_.budget().allocate(claim_.granted);
  }
  const Index slot = page % std::ssize(slots_);
  const auto bytes = bytes_at(memory_.data() + slot * kPageBytes, kPageBytes);
  if (const Index leaving = slots_[slot]; leaving >= 0) {
    if (!file_) file_ = File::scratch(job_.resources().scratch, kPageBytes);
    file_->write(leaving * kPageBytes, bytes);
    job_.count(&Report::scratch_bytes, std::max<Index>(leaving + 1 - file_pages_, 0) * kPageBytes);
    file_pages_ = std::max(file_pages_, leaving + 1);
  }
  if (page < file_pages_) file_->read(page * kPageBytes, bytes);
  slots_[slot] = page;
  return bytes.data();
}

}  // namespace tilewise
