#pragma once

#include <map>
#include <string>
#include <vector>

namespace tilewise {

/// One transform, such as `{"rotate", {{"angle", 30}, {"axis", "x"}}}`. The manual's page on steps
/// lists the names and the arguments.
struct Step {
  /// Numbers, or a word. A flag is 0 or 1.
  struct Value {
    Value(double number) : numbers{number} {}
    Value(int number) : Value(static_cast<double>(number)) {}
    Value(std::vector<double> values) : numbers(std::move(values)) {}
    Value(std::string text) : word(std::move(text)) {}
    Value(const char* text) : word(text) {}

    bool operator==(const Value&) const = default;

    std::vector<double> numbers;
    std::string word;
  };

  std::string name;
  std::map<std::string, Value, std::less<>> arguments;
};

}  // namespace tilewise
