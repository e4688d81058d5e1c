#pragma once

#include "platform/file.hpp"

// What unfinished files and folders have in common.

namespace tilewise {

void check_not_an_input(const std::filesystem::path& path, const std::filesystem::path& partial,
                        std::span<const std::filesystem::path> inputs);
[[noreturn]] void fail_as_input(std::string_view name, const std::filesystem::path& input);
[[noreturn]] void fail_as_existing(std::string_view name);
/// Fails if another run has the lock. Returns whether `opened` still is what the path names.
bool lock_partial(const File& opened, const std::filesystem::path& partial);
void sync_folder_of(const std::filesystem::path& path);

}  // namespace tilewise
