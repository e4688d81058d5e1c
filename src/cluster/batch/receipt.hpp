#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

namespace tilewise {

/// A hidden JSON file beside an output of `tilewise batch`. It records the output's fingerprint
/// (its inputs and options), so that a rerun can skip what is up to date.
class Receipt {
 public:
  enum class State {
    missing,      ///< There is no output.
    finished,     ///< The fingerprint matches, and the output has not changed since.
    interrupted,  ///< The fingerprint matches, but the run ended before `finish`.
    other,        ///< The output exists, but has no matching receipt.
  };

  /// Returns the input that an output was made from, if it has a receipt.
  static std::optional<std::string> input_of(const std::filesystem::path& output);
  /// Returns an input's canonical path, as a receipt stores it.
  static std::string name_of(const std::filesystem::path& input);

  /// Equal fingerprints mean equal outputs.
  Receipt(std::filesystem::path output, const std::filesystem::path& input,
          std::vector<std::string> fingerprint);

  State state() const;
  /// Call `begin` just before the complete output is renamed from .partial, and `finish` after.
  void begin() const;
  void finish() const;

 private:
  void write(const char* key, const std::string& value) const;

  std::filesystem::path output_;
  std::string input_;
  std::vector<std::string> fingerprint_;
};

}  // namespace tilewise
