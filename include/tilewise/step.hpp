#pragma once

#include <map>
#include <string>
#include <vector>

namespace tilewise {

/// One transform, such as `{"rotate", {{"angle", 30}, {"axis", "x"}}}`. The manual's pages on
/// geometry and steps list the names and the arguments.
struct Step {
  /// An argument's value: numbers, or a string (`word`). A boolean is the number 0 or 1.
  struct Value {
    Value(double number) : numbers{number} {}                          ///< Holds one number.
    Value(int number) : Value(static_cast<double>(number)) {}          ///< Holds one number.
    Value(std::vector<double> values) : numbers(std::move(values)) {}  ///< Holds a list.
    Value(std::string text) : word(std::move(text)) {}                 ///< Holds a word.
    Value(const char* text) : word(text) {}                            ///< Holds a word.

    bool operator==(const Value&) const = default;  ///< Compares the numbers and the word.

    std::vector<double> numbers;  ///< The numbers, or empty for a word.
    std::string word;             ///< The word, or empty for numbers.
  };

  std::string name;                                     ///< The step's name, such as "rotate".
  std::map<std::string, Value, std::less<>> arguments;  ///< The arguments, by name.
};

}  // namespace tilewise
