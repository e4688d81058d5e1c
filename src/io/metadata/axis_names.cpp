#include "io/metadata/axis_names.hpp"

#include <cctype>

#include "array/axes.hpp"
#include "base/parse.hpp"

namespace tilewise {
namespace {

constexpr char kUnknown = '?';

char letter_for(std::string name) {
  name = lower_case(name);
  if (name.size() > 1 && name.ends_with('s')) name.pop_back();
  constexpr std::pair<std::string_view, char> kWords[] = {
      {"time", 't'}, {"channel", 'c'},  {"band", 'c'}, {"batch", 'b'},
      {"lat", 'y'},  {"latitude", 'y'}, {"lon", 'x'},  {"longitude", 'x'}};
  for (const auto& [word, letter] : kWords) {
    if (name == word) return letter;
  }
  return name.size() == 1 && name.find_first_of("tczyxb") == 0 ? name.front() : kUnknown;
}

}  // namespace

std::string letters_for(std::span<const std::string> names, std::span<const Index> shape) {
  std::string letters(names.size(), kUnknown);
  std::ranges::transform(names, letters.begin(), letter_for);
  if (letters.find_first_not_of(kUnknown) == std::string::npos) return {};
  for (const char spatial : {'x', 'y', 'z'}) {
    const size_t last = letters.rfind(kUnknown);
    if (letters.find(spatial) == std::string::npos && last != std::string::npos)
      letters[last] = spatial;
  }
  return Axes::are_valid(letters, shape) ? letters : "";
}

}  // namespace tilewise
