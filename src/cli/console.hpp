#pragma once

#include <chrono>
#include <memory>
#include <string>
#include <string_view>

namespace tilewise::cli {

/// Results go to standard output. Notes, warnings and progress go to standard error.
class Console {
 public:
  Console(bool json, bool quiet);
  ~Console();

  bool wants_json() const { return json_; }
  double seconds_elapsed() const;

  /// A line for people. With --json or --quiet there is none.
  void say(std::string_view line);
  void print_json(const std::string& object);
  void warn(std::string_view message);
  /// Draws a bar with the time left, if standard error is a terminal.
  void progress(std::string_view stage, double fraction);

 private:
  using Clock = std::chrono::steady_clock;
  struct Bar;

  void erase_bar();

  bool json_;
  bool quiet_;
  bool draws_;
  Clock::time_point started_ = Clock::now();
  std::unique_ptr<Bar> bar_;
};

/// To the second.
std::string format_duration(double seconds);

void print_error(std::string_view message);

}  // namespace tilewise::cli
