#pragma once

#include <csetjmp>
#include <exception>
#include <string>
#include <utility>

#include "base/error.hpp"

namespace tilewise {

/// libjpeg and libpng report errors by longjmp. This turns that into an exception.
class ErrorTrap {
 public:
  /// Runs `calls`, which must hold no object with a destructor while it is inside the library. An
  /// error becomes ErrorKind::input with the library's message.
  template <class Calls>
  void run(Calls calls) {
    if (setjmp(jump_buffer_) == 0) calls();
    if (std::exchange(is_out_of_memory_, false)) throw std::bad_alloc();
    if (error_) std::rethrow_exception(std::exchange(error_, nullptr));
  }

  /// Makes `run` throw std::bad_alloc, even if the library carries on.
  void set_out_of_memory() { is_out_of_memory_ = true; }

  /// Makes `run` throw this message. Call it from the library's error callback.
  [[noreturn]] void escape(const char* message) {
    guard_callback([&] { error_ = std::make_exception_ptr(Error(ErrorKind::input, message)); });
    std::longjmp(jump_buffer_, 1);
  }

  /// Runs the body of one of our callbacks. If it throws, jumps out of the library, and `run`
  /// rethrows the exception.
  template <class Body>
  void guard_callback(Body body) {
    try {
      body();
      return;
    } catch (...) {
      error_ = std::current_exception();
    }
    std::longjmp(jump_buffer_, 1);
  }

 private:
  std::jmp_buf jump_buffer_{};
  std::exception_ptr error_;
  bool is_out_of_memory_ = false;
};

}  // namespace tilewise
