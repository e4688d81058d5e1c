// A table is a text file with the format and its version, the machine that it was measured on, its
// key, a line "NAME<tab>VALUE" for each entry, and a hash of all these. It is replaced atomically,
// so readers need no lock.

#include "cost/timing_cache.hpp"

#include <fcntl.h>

#include <atomic>
#include <charconv>
#include <cmath>
#include <sstream>

#include "base/bytes.hpp"
#include "base/error.hpp"
#include "platform/file_system.hpp"

namespace tilewise {
namespace {

namespace fs = std::filesystem;

constexpr int kVersion = 1;
constexpr Index kLargestFile = 256 * kKiB;

std::atomic<int> update_count = 0;

// FNV-1a, in hexadecimal.
std::string hash_of(std::string_view content) {
  std::uint64_t hash = 0xcbf29ce484222325;
  for (const char c : content) hash = (hash ^ static_cast<unsigned char>(c)) * 0x100000001b3;
  std::array<char, 16> digits{};
  return {digits.begin(), std::to_chars(digits.begin(), digits.end(), hash, 16).ptr};
}

std::string content_of(const std::string& heading, const TimingCache::Table& table) {
  std::string content = heading;
  for (const auto& [name, value] : table) content += text("{}\t{}\n", name, value);
  return content + hash_of(content) + '\n';
}

std::string read_small(const fs::path& path) {
  const File file(path, O_RDONLY | O_NONBLOCK, path.string());
  if (*file.descriptor() < 0) return {};
  try {
    std::string content(std::min(file.size(), kLargestFile), '\0');
    file.read(0, bytes_at(content.data(), std::ssize(content)));
    return content;
  } catch (const Error&) {
    return {};
  }
}

File opened(const fs::path& path, int flags) {
  File file(path, flags | O_WRONLY | O_CREAT, path.string());
  if (*file.descriptor() < 0) fail_with_errno(file.name(), "write");
  return file;
}

}  // namespace

TimingCache::TimingCache(std::string_view device, std::optional<int> threads)
    : owner_(text("tilewise {}; {}; {} threads", TILEWISE_VERSION, device,
                  threads ? text("{}", *threads) : "any")),
      folder_(root()) {
  if (!folder_.empty()) folder_ /= hash_of(owner_);
}

fs::path TimingCache::root() {
  for (const auto& [name, below] : {std::pair{"TILEWISE_CACHE", "timings"},
                                    {"XDG_CACHE_HOME", "tilewise/timings"},
                                    {"HOME", ".cache/tilewise/timings"}}) {
    const char* folder = std::getenv(name);
    if (folder != nullptr && *folder != '\0') return fs::path(folder) / below;
  }
  return {};
}

int TimingCache::updates() { return update_count; }

std::string TimingCache::heading(std::string_view key) const {
  return text("timings {}\n{}\n{}\n", kVersion, owner_, key);
}

TimingCache::Table TimingCache::read(std::string_view key) const {
  const std::string content = folder_.empty() ? "" : read_small(folder_ / hash_of(key));
  Table table;
  std::istringstream lines(content);
  for (std::string line; std::getline(lines, line);) {
    const size_t tab = line.find('\t');
    if (tab == std::string::npos) continue;
    double value = 0;
    std::from_chars(line.data() + tab + 1, line.data() + line.size(), value);
    if (value > 0 && std::isfinite(value)) table[line.substr(0, tab)] = value;
  }
  return content == content_of(heading(key), table) ? table : Table();
}

void TimingCache::create_folder() const {
  if (folder_.empty())
    throw SystemError("there is no folder for timings").with_hint("set TILEWISE_CACHE");
  std::error_code failed;
  if (fs::create_directories(folder_, failed); failed) {
    throw SystemError(folder_.string(), "cannot create the folder: {}", failed.message())
        .with_hint("set TILEWISE_CACHE to another");
  }
}

void TimingCache::update(std::string_view key, const Table& entries) const {
  create_folder();
  const File lock = lock_folder(folder_);
  Table table = entries;
  table.merge(read(key));
  std::string content = content_of(heading(key), table);
  if (std::ssize(content) > kLargestFile) content = content_of(heading(key), entries);
  const fs::path draft = folder_ / "draft";
  opened(draft, O_TRUNC).write(0, std::as_bytes(std::span(content)));
  std::error_code failed;
  if (fs::rename(draft, folder_ / hash_of(key), failed); failed)
    throw SystemError(draft.string(), "cannot rename: {}", failed.message());
  ++update_count;
}

}  // namespace tilewise
