#pragma once

#include <cstdint>

#include "base/text.hpp"
#include "tilewise/error.hpp"

// Only the front ends (the CLI, Python and the server) spell an option's name, since it is a flag
// on the command line, a keyword in Python and a key in a config. Other code passes `option(NAME)`
// as an argument instead:
//
//   throw UsageError(path, "it has {} series", count)
//       .with_hint("choose with {}", option("series"));

namespace tilewise {

using ErrorKind = Error::Kind;

/// A format string with a {} for each argument. A missing argument is a compile error.
template <class... Args>
struct Pattern {
  consteval Pattern(const char* literal) : checked(literal) {}
  fmt::format_string<std::conditional_t<true, int, Args>...> checked;
};

template <class... Args>
using PatternFor = std::type_identity_t<Pattern<Args...>>;

inline OptionRef option(std::string_view name) { return {std::string(name), ""}; }

template <class Value>
OptionRef option(std::string_view name, const Value& value) {
  return {std::string(name), text("{}", value)};
}

/// Spells an option as C++ does: "source_mpp 0.5".
std::string as_field(OptionRef option);

template <class T>
Message to_message(const T& value) {
  if constexpr (std::convertible_to<T, Message>) {
    return value;
  } else {
    return text("{}", value);
  }
}

/// Formats a message as `text` does, but its arguments may include `option(...)`.
template <class... Args>
[[gnu::cold]] Message message(PatternFor<Args...> pattern, const Args&... args) {
  return {pattern.checked.get().data(), {to_message(args)...}};
}

/// An Error of one kind, made from a format string. A `Tag` makes it a distinct type to catch.
template <ErrorKind kKind, class Tag = void>
struct ErrorOf : Error {
  explicit ErrorOf(Parts parts, int code = 0) : Error(kKind, std::move(parts), code) {}

  template <class... Args>
  [[gnu::cold]] explicit ErrorOf(PatternFor<Args...> problem, const Args&... args)
      : ErrorOf(Parts{{}, tilewise::message(problem, args...)}) {}

  template <class Subject, class... Args>
    requires(!std::is_array_v<Subject>)
  [[gnu::cold]] ErrorOf(const Subject& subject, PatternFor<Args...> problem, const Args&... args)
      : ErrorOf(Parts{to_message(subject), tilewise::message(problem, args...)}) {}

  template <class... Args>
  [[gnu::cold]] ErrorOf with_hint(PatternFor<Args...> hint, const Args&... args) const {
    return ErrorOf(Parts{parts().subject, parts().problem, tilewise::message(hint, args...)},
                   code());
  }

  /// `value` is an `errno`.
  ErrorOf with_code(int value) const { return ErrorOf(parts(), value); }
};

using UsageError = ErrorOf<ErrorKind::usage>;
using InputError = ErrorOf<ErrorKind::input>;
using SystemError = ErrorOf<ErrorKind::system>;
using BudgetError = ErrorOf<ErrorKind::budget>;
using CancelledError = ErrorOf<ErrorKind::cancelled>;
using InternalError = ErrorOf<ErrorKind::internal>;

/// Returns the error with `subject`, such as a file name, prefixed to its own subject.
Error in_context(const Message& subject, const Error& error);

/// Calls `act`. If that throws a usage error, rethrows it through `in_context`.
template <class Subject, class Act>
decltype(auto) with_error_context(const Subject& subject, Act act) try {
  return act();
} catch (const Error& error) {
  if (error.kind() != ErrorKind::usage) throw;
  throw in_context(to_message(subject), error);
}

/// Returns the error that stands for std::bad_alloc.
Error out_of_memory();

[[noreturn]] void throw_broken_invariant(const char* invariant);

/// Throws an internal error unless the invariant holds.
inline void ensure(bool holds, const char* invariant) {
  if (!holds) throw_broken_invariant(invariant);
}

}  // namespace tilewise
