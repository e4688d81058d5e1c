#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

namespace tilewise {

/// A hidden file beside a batch's output, which tells a rerun how that was made.
class Receipt {
 public:
  enum class State {
    missing,      ///< There is no output.
    finished,     ///< It was made this way, and has not changed since.
    interrupted,  ///< A run made it this way, and ended before it could say so.
    other,        ///< Something else is there.
  };

  /// The input that an output was made from, if it has a receipt.
  static std::optional<std::string> input_of(const std::filesystem::path& output);
  /// An input's name, as a receipt has it.
  static std::string name_of(const std::filesystem::path& input);

  /// Equal fingerprints mean equal outputs.
  Receipt(std::filesystem::path output, const std::filesystem::path& input,
          std::vector<std::string> fingerprint);

  State state() const;
  /// Call these just before the complete output gets its name, and after.
  void begin() const;
  void finish() const;

 private:
  void write(const char* key, const std::string& value) const;

  std::filesystem::path output_;
  std::string input_;
  std::vector<std::string> fingerprint_;
};

}  // namespace tilewise
