#pragma once

#include <string>

namespace tilewise::serve {

/// Writes each byte as %XX, but for letters, digits and those that are listed.
std::string percent_encoded(std::string_view words, std::string_view kept);
std::string percent_decoded(std::string_view words);

}  // namespace tilewise::serve
