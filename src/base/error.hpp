#pragma once

#include <concepts>
#include <cstdint>
#include <initializer_list>
#include <string>
#include <string_view>

#include "tilewise/error.hpp"

// Messages. <format> would add seconds to the compilation of every file, for features that they
// do not need.

namespace tilewise {

using ErrorKind = Error::Kind;

/// Text with a {} for each argument. A wrong count does not compile.
template <size_t kCount>
struct Pattern {
  consteval Pattern(const char* characters) : view(characters) {
    size_t found = 0;
    for (size_t at = 0; (at = view.find("{}", at)) != std::string_view::npos; at += 2) ++found;
    if (found != kCount) throw "the pattern and its arguments disagree";
  }
  std::string_view view;
};

/// One argument of a pattern.
class Word {
 public:
  Word(std::string_view value) : text_(value) {}
  Word(const std::string& value) : text_(value) {}
  Word(const char* value) : text_(value) {}
  Word(const char& value) : text_(&value, 1) {}
  Word(std::integral auto value)
      : kind_(Kind::integer), integer_(static_cast<std::int64_t>(value)) {}
  Word(std::floating_point auto value) : kind_(Kind::real), real_(value) {}

  /// Real numbers get up to 9 significant digits.
  void append_to(std::string& text) const;

 private:
  enum class Kind { text, integer, real };
  Kind kind_ = Kind::text;
  std::string_view text_;
  std::int64_t integer_ = 0;
  double real_ = 0;
};

std::string fill_pattern(std::string_view pattern, std::initializer_list<Word> words);
[[noreturn]] void throw_error(ErrorKind kind, std::string_view pattern,
                              std::initializer_list<Word> words);

template <class... Args>
std::string text(Pattern<sizeof...(Args)> pattern, const Args&... args) {
  return fill_pattern(pattern.view, {Word(args)...});
}

template <class... Args>
[[noreturn]] void fail(ErrorKind kind, Pattern<sizeof...(Args)> pattern, const Args&... args) {
  throw_error(kind, pattern.view, {Word(args)...});
}

/// Checks an invariant of our own.
inline void ensure(bool holds, const char* invariant) {
  if (!holds) fail(ErrorKind::internal, "internal error, please report it: {}", invariant);
}

/// A number with this many digits after the point.
std::string fixed(double value, int decimals);

/// The values with `separator` between them.
template <class Range>
std::string join(const Range& values, std::string_view separator = ",") {
  std::string joined;
  std::string_view before;
  for (const auto& value : values) {
    Word(value).append_to(joined.append(before));
    before = separator;
  }
  return joined;
}

}  // namespace tilewise
