#pragma once

#include "core/fail.hpp"
#include "core/job.hpp"

// Parsers and codecs throw Fault::input with a few words of reason. These make the whole message.

namespace tilewise {

/// The file is sound, but holds what we cannot read. The message is complete.
struct Unreadable : Error {
  explicit Unreadable(const std::string& message) : Error(Kind::input, message) {}
};

/// Throws std::bad_alloc if that was the real cause.
bool is_damage(const Error& error);

/// Runs `decode`. If it finds bad input, fails with a message that names the file.
template <class Decode>
auto naming_damage(std::string_view file, std::string_view format, Decode decode) {
  try {
    return decode();
  } catch (const Error& error) {
    if (!is_damage(error) || std::string_view(error.what()).starts_with(text("{}:", file))) throw;
    fail(Fault::input, "{}: this {} file is damaged or truncated ({}); copy it again", file, format,
         error.what());
  }
}

/// What to do about the tiles of a file that cannot be decoded.
struct DamagePolicy {
  std::string file;
  std::string_view unit;  ///< Such as "tile".
  bool skip = false;

  /// Call it while handling `error`. Fails, or warns that the piece is to be filled.
  void report(Job& job, const Box& piece, int rank, const Error& error) const;
};

/// Fails if a tile of this many bytes is past the limit.
void check_chunk_bytes(double bytes, std::string_view file);

}  // namespace tilewise
