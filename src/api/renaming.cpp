#include "api/renaming.hpp"

#include <cctype>

namespace tilewise {

std::string renamed(std::string message, std::string_view words, std::string_view name) {
  const size_t colon = message.find(": ");
  const bool names_file = !message.starts_with("--") && message.find_first_of("./") < colon;
  size_t at = names_file && colon != std::string::npos ? colon : 0;
  for (; (at = message.find(words, at)) != std::string::npos; ++at) {
    const char before = at > 0 ? message[at - 1] : ' ';
    const auto after = static_cast<unsigned char>(message[at + words.size()]);
    if ((before == ' ' || before == '(') && std::isalnum(after) == 0 && after != '-')
      message.replace(at, words.size(), name);
  }
  return message;
}

}  // namespace tilewise
