#pragma once

#include <ranges>
#include <string>

#include "base/error.hpp"
#include "tilewise/options.hpp"
#include "transform/steps/steps.hpp"

// An image's fingerprint is a line of text for each operation that made it, with its options. Equal
// lines mean equal pixels, which is how --resume and `batch` recognise an earlier run.

namespace tilewise {

/// Appends one option's value to a fingerprint line. An unset value is left out, so that a new
/// option does not change the lines of earlier runs.
class FingerprintLine {
 public:
  FingerprintLine(std::string& line, std::string_view option) : line_(line), option_(option) {}

  void add(const std::string& value) {
    if (!value.empty()) line_ += text(" {}={}", option_, value);
  }
  void add(bool is_set) { add_word(option_, is_set); }
  /// Adds a flag under the name `word`, instead of the option's name.
  void add_word(std::string_view word, bool is_set) {
    if (is_set) line_ += text(" {}=true", word);
  }

  template <class T>
  void add(const std::vector<T>& values) {
    const auto exact = [](T value) { return exact_text(static_cast<double>(value)); };
    add(join(values | std::views::transform(exact)));
  }
  template <class T>
  void add(const std::optional<T>& value) {
    if (value) add(std::vector{*value});
  }

 private:
  std::string& line_;
  std::string_view option_;
};

std::string fingerprint_line(const OpenOptions& options);
std::string fingerprint_line(const Geometry& geometry);
std::string fingerprint_line(const InferOptions& options);
std::string fingerprint_line(const SaveOptions& options);

}  // namespace tilewise
