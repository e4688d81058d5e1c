#include "base/error.hpp"

#include <array>
#include <charconv>

namespace tilewise {
namespace {

std::string to_text(double value, std::chars_format format, int precision) {
  std::array<char, 400> digits{};
  return {digits.data(), std::to_chars(digits.begin(), digits.end(), value, format, precision).ptr};
}

}  // namespace

void Word::append_to(std::string& text) const {
  switch (kind_) {
    case Kind::text: text += text_; break;
    case Kind::integer: text += std::to_string(integer_); break;
    case Kind::real: text += to_text(real_, std::chars_format::general, 9);
  }
}

std::string fill_pattern(std::string_view pattern, std::initializer_list<Word> words) {
  std::string filled;
  for (const Word& word : words) {
    const size_t at = pattern.find("{}");
    word.append_to(filled.append(pattern.substr(0, at)));
    pattern.remove_prefix(at + 2);
  }
  return filled.append(pattern);
}

void throw_error(ErrorKind kind, std::string_view pattern, std::initializer_list<Word> words) {
  throw Error(kind, fill_pattern(pattern, words));
}

std::string fixed(double value, int decimals) {
  return to_text(value, std::chars_format::fixed, decimals);
}

}  // namespace tilewise
