#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "base/stopwatch.hpp"

namespace tilewise::cli {

/// Results go to standard output. Notes, warnings and progress go to standard error.
class Console {
 public:
  /// Only the console of MPI rank 0, the root, prints.
  Console(bool json, bool quiet, bool is_root);
  ~Console();

  bool wants_json() const { return json_; }
  double seconds_elapsed() const { return watch_.seconds(); }

  /// Prints a human-readable line, except with --json or --quiet.
  void print_line(std::string_view line);
  void print_json(const std::string& object);
  /// Prints the start of a JSON object, which a later `print_json` completes.
  void print_json_part(const std::string& part);
  void warn(std::string_view message);
  /// Prints a human-readable table. Its first row may be its headings.
  void print_table(const std::vector<std::vector<std::string>>& rows);
  /// Prints a non-fatal error. The command goes on, and exits with status 1.
  void report_error(std::string_view message);
  bool has_errors() const { return has_errors_; }
  /// Draws a progress bar with the time left, if standard error is a terminal.
  void progress(std::string_view stage, double fraction);

 private:
  struct Bar;

  void erase_bar();

  bool json_;
  bool quiet_;
  bool is_root_;
  bool draws_;
  bool has_errors_ = false;
  Stopwatch watch_;
  std::unique_ptr<Bar> bar_;
};

/// Rounds to the second.
std::string format_duration(double seconds);
/// Shows decimals, where the time is short.
std::string format_seconds(double seconds);

void print_error(std::string_view message);

}  // namespace tilewise::cli
