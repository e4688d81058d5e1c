#pragma once

#include <stdexcept>

#include "base/error.hpp"

namespace tilewise::serve {

/// The values are HTTP's status codes.
enum class Status {
  ok = 200,
  accepted = 202,
  malformed = 400,
  unauthenticated = 401,
  forbidden = 403,
  not_found = 404,
  wrong_method = 405,
  too_slow = 408,
  conflict = 409,
  too_large = 413,
  unknown_encoding = 415,
  too_many = 429,
  header_too_large = 431,
  internal = 500,
  unimplemented = 501,
  unavailable = 503,
};

/// An error that is sent to a client in place of a response.
struct StatusError : std::runtime_error {
  StatusError(Status code, const std::string& message) : runtime_error(message), status(code) {}

  /// Converts the exception that is being handled.
  static StatusError from_current_exception();

  Status status;
};

template <class... Args>
[[noreturn]] void refuse(Status status, PatternFor<Args...> pattern, const Args&... args) {
  throw StatusError(status, message(pattern, args...).text());
}

/// Calls `action`, and returns false if it throws std::bad_alloc. The caller must retry it later,
/// or detect elsewhere that it was not done.
template <class Action>
bool unless_out_of_memory(Action action) try {
  action();
  return true;
} catch (const std::bad_alloc&) {
  return false;
}

/// Sleeps briefly, before a retry of something that ran out of memory.
void wait_for_memory();

}  // namespace tilewise::serve
