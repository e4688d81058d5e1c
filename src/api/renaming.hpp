#pragma once

#include <string>
#include <string_view>

namespace tilewise {

/// Messages name options as flags, which other front ends call by names of their own. This replaces
/// `words` where they stand whole, but not within the file's name that may begin the message.
std::string renamed(std::string message, std::string_view words, std::string_view name);

}  // namespace tilewise
