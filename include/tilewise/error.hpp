#pragma once

#include <stdexcept>
#include <string>

namespace tilewise {

/// What every tilewise function throws. The message is one line that names the file, node or
/// option at fault, and what to do about it.
class Error : public std::runtime_error {
 public:
  enum class Kind {
    usage,      ///< An argument is wrong.
    input,      ///< An image or a model is damaged or unsupported.
    system,     ///< The operating system refused: a missing file, a full disk.
    budget,     ///< The memory budget is too small.
    cancelled,  ///< The caller asked the run to stop.
    internal,   ///< A fault in tilewise.
  };

  Error(Kind kind, const std::string& message, int code = 0)
      : std::runtime_error(message), kind_(kind), code_(code) {}

  Kind kind() const noexcept { return kind_; }
  /// The `errno` behind it, or 0.
  int code() const noexcept { return code_; }

 private:
  Kind kind_;
  int code_;
};

}  // namespace tilewise
