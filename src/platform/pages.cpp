#include "platform/pages.hpp"

#include <sys/mman.h>

#include <new>

#include "base/bytes.hpp"

namespace tilewise {
namespace {

constexpr std::align_val_t kAlignment{kCacheLine};
constexpr Index kHugePage = 2 * kMiB;

bool is_mapped([[maybe_unused]] Index bytes) {
#ifdef __SANITIZE_ADDRESS__
  return false;
#else
  return bytes >= Pages::kLarge;
#endif
}

void* obtain(Index bytes) {
  const Index all = bytes + Pages::kReadSlack;
  if (!is_mapped(bytes)) return operator new(all, kAlignment, std::nothrow);
  void* memory = mmap(nullptr, all, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED) return nullptr;
  if (all >= kHugePage) madvise(memory, all, MADV_HUGEPAGE);
  return memory;
}

}  // namespace

Pages::Pages(Index bytes) : memory_(static_cast<std::byte*>(obtain(bytes)), {bytes}) {}

void Pages::Release::operator()(std::byte* memory) const {
  if (is_mapped(bytes)) {
    munmap(memory, bytes + kReadSlack);
  } else {
    operator delete(memory, kAlignment);
  }
}

void drop_mapped_pages(std::span<std::byte> mapping) {
  if (!mapping.empty()) madvise(mapping.data(), mapping.size(), MADV_DONTNEED);
}

}  // namespace tilewise
