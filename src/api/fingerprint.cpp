#include "api/fingerprint.hpp"

#include "api/option_table.hpp"

namespace tilewise {
namespace {

std::string line_of(std::string line, const Settings& settings,
                    std::initializer_list<Option::Topic> topics) {
  for (const Option& option : all_options()) {
    FingerprintLine own(line, option.name);
    if (std::ranges::count(topics, option.topic) > 0) option.fingerprint.add(own, settings);
  }
  return line;
}

}  // namespace

void FingerprintLine::add(const std::string& value) {
  if (!value.empty()) line_ += text(" {}={}", option_, value);
}

void FingerprintLine::add_word(std::string_view word, bool is_set) {
  if (is_set) line_ += text(" {}=true", word);
}

std::string fingerprint_line(const OpenOptions& options) {
  return line_of("open", {.open = options}, {Option::Topic::input});
}

std::string fingerprint_line(const Geometry& geometry) {
  return line_of("geometry", {.geometry = geometry}, {Option::Topic::geometry});
}

std::string fingerprint_line(const InferOptions& options) {
  return line_of("network", {.infer = options}, {Option::Topic::network, Option::Topic::tissue});
}

std::string fingerprint_line(const SaveOptions& options) {
  return line_of("save", {.save = options}, {Option::Topic::output});
}

}  // namespace tilewise
