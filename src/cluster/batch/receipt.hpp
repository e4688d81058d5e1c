#pragma once

#include <filesystem>
#include <optional>
#include <vector>

namespace tilewise {

/// A hidden file beside a batch's output, which tells a rerun how that was made.
class Receipt {
 public:
  enum class State {
    missing,   ///< There is no output.
    finished,  ///< It was made this way, and has not changed since.
    cut_off,   ///< A run was making it this way, and ended before it could say so.
    other,     ///< Something else is there.
  };

  static bool exists_for(const std::filesystem::path& output);

  /// Equal `recipe`s mean equal outputs.
  Receipt(std::filesystem::path output, std::vector<std::string> recipe);

  State state() const;
  /// Before the output is written, and after.
  void begin() const;
  void finish() const;
  /// Puts back what `begin` replaced.
  void undo() const;

 private:
  void write(const std::optional<std::string>& stamp) const;

  std::filesystem::path output_;
  std::filesystem::path path_;
  std::vector<std::string> recipe_;
  std::string before_;  // The file's content.
};

}  // namespace tilewise
