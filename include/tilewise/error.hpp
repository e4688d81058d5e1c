#pragma once

#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

namespace tilewise {

/// An option that a message mentions.
struct OptionRef {
  std::string name;   ///< The option's name, such as "source-mpp".
  std::string value;  ///< The value that the message mentions, or empty.
};

/// Writes an option as a front end, such as the command line or Python, spells it. If unset,
/// options are spelt as in C++: "source_mpp 0.5".
using Wording = std::function<std::string(const OptionRef&)>;

/// A format string and its arguments, so that each front end can spell options in its own way.
class Message {
 public:
  Message(std::string text = "") : text_(std::move(text)) {}  ///< Holds plain text.
  Message(const char* text) : text_(text) {}                  ///< Holds plain text.
  Message(std::string_view text) : text_(text) {}             ///< Holds plain text.
  Message(OptionRef option) : option_(std::move(option)) {}   ///< Names an option.
  /// Holds a format string, `pattern`, that has a {} for each argument.
  Message(std::string pattern, std::vector<Message> arguments);

  /// Returns whether the message says nothing.
  bool empty() const { return text_.empty() && !option_; }
  /// Returns the formatted text, with options spelt by `wording`.
  std::string text(const Wording& wording = {}) const;
  /// Returns the first option that is mentioned, or null.
  const OptionRef* option() const;
  /// Returns the message with the paths in its arguments relative to `folder`.
  Message relative_to(const std::filesystem::path& folder) const;

 private:
  std::string text_;
  std::optional<OptionRef> option_;
  std::optional<std::vector<Message>> arguments_;
};

/// What every tilewise function throws. `what()` is the line "subject: problem; hint".
class Error : public std::runtime_error {
 public:
  /// The cause of the failure.
  enum class Kind {
    usage,      ///< An argument is wrong.
    input,      ///< An image or a model is damaged or unsupported.
    system,     ///< The operating system refused: a missing file, a full disk.
    budget,     ///< The memory budget is too small.
    cancelled,  ///< The caller asked the run to stop.
    internal,   ///< A fault in tilewise.
  };

  /// The parts of the message.
  struct Parts {
    Message subject;  ///< The file, node or option at fault. It may be empty.
    Message problem;  ///< What is wrong.
    Message hint;     ///< What to do about it. It may be empty.
  };

  /// Makes an error from its parts. `code` is the `errno` behind it, if any.
  Error(Kind kind, Parts parts, int code = 0);
  /// Makes an error that has no subject and no hint.
  Error(Kind kind, const std::string& problem, int code = 0)
      : Error(kind, Parts{{}, problem, {}}, code) {}

  /// Returns the cause of the failure.
  Kind kind() const noexcept { return kind_; }
  /// Returns the `errno` behind the error, or 0.
  int code() const noexcept { return code_; }
  /// Returns the subject, the problem and the hint.
  const Parts& parts() const noexcept { return *parts_; }
  /// Returns the name of the first option in the subject, the problem or the hint, or "".
  std::string option() const;
  /// Returns the whole line, for a front end to format.
  Message message() const;

 private:
  Kind kind_;
  int code_;
  std::shared_ptr<const Parts> parts_;  // Shared, so that a copy cannot throw.
};

}  // namespace tilewise
