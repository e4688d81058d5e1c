#include "io/decode_errors.hpp"

#include "io/codecs/allocation_watch.hpp"
#include "io/limits.hpp"

namespace tilewise {

bool is_corruption(const Error& error) {
  if (error.kind() != ErrorKind::input || dynamic_cast<const Unreadable*>(&error) != nullptr)
    return false;
  blame_allocations();
  return true;
}

void CorruptionPolicy::report(Job& job, const Box& piece, int rank, const Error& error) const {
  if (!is_corruption(error)) throw;
  const std::string what =
      text("{}: the {} at x {}, y {}{} is damaged ({})", file, unit, piece[kX].begin,
           piece[kY].begin, rank == 3 ? text(", z {}", piece[kZ].begin) : "", error.what());
  if (!skip) fail(ErrorKind::input, "{}; pass --skip-damaged to fill it with the background", what);
  job.warn(what + ", and was filled with the background");
}

void check_chunk_bytes(double bytes, std::string_view file) {
  if (bytes <= kMaxChunkBytes) return;
  throw Unreadable(text(
      "{}: its tiles or chunks hold {} each, and the limit is {}; save it with smaller ones", file,
      format_bytes(static_cast<Index>(std::min(bytes, 0x1p62))), format_bytes(kMaxChunkBytes)));
}

}  // namespace tilewise
