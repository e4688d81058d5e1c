#include "transform/steps/steps.hpp"

#include <ranges>

#include "base/parse.hpp"
#include "base/units.hpp"
#include "transform/steps/arguments.hpp"
#include "transform/steps/bioimageio_steps.hpp"

namespace tilewise {
namespace {

using Form = Parameter::Form;

std::string exact_text(const Step::Value& value) {
  return value.word + join(value.numbers | std::views::transform(tilewise::exact_text));
}

void check_form(const Parameter& parameter, const Step::Value& value) {
  const size_t count = value.numbers.size();
  switch (parameter.form) {
    case Form::number:
      if (count != 1) throw UsageError("give one number");
      break;
    case Form::list:
      if (count == 0) throw UsageError("give numbers");
      break;
    case Form::flag:
      if (value != 0 && value != 1) throw UsageError("give true or false");
      break;
    case Form::word:
      if (!parameter.words.empty()) parse_choice<int>(value.word, parameter.words);
      if (value.word.empty()) throw UsageError("give a word");
      break;
    case Form::number_or_word:
      if (count != 1 &&
          (value.word.empty() ||
           (!parameter.words.empty() && std::ranges::count(parameter.words, value.word) == 0)))
        throw UsageError("give one number{}",
                         parameter.words.empty() ? "" : ", or " + join(parameter.words));
      break;
    case Form::direction:
      if (count != 3 && value != "x" && value != "y" && value != "z")
        throw UsageError("give x, y, z, or three numbers");
      break;
  }
}

Step::Value parse_value(const Parameter& parameter, std::string_view given) {
  if (parameter.form == Form::flag && (given == "true" || given == "false"))
    return given == "true" ? 1 : 0;
  if (parameter.form == Form::word) return std::string(given);
  try {
    return parameter.name == "mpp" ? parse_lengths(given) : parse_numbers<double>(given);
  } catch (const Error&) {
    return std::string(given);  // The step's check says what it should be.
  }
}

}  // namespace

void Parameter::check(const Step::Value& value) const {
  with_error_context(text("{} {}", name, exact_text(value)), [&] {
    check_form(*this, value);
    for (const double number : value.numbers) {
      if (std::isnan(number) && name == "fill") continue;
      if (!std::isfinite(number)) throw UsageError("give finite numbers");
      if (number < min || number > max) throw UsageError("give {} to {}", min, max);
      if (whole && number != std::floor(number)) throw UsageError("give whole numbers");
    }
  });
}

const Parameter& StepKind::parameter(std::string_view wanted) const {
  const auto found = std::ranges::find(parameters, wanted, &Parameter::name);
  if (found != parameters.end()) return *found;
  const auto names = parameters | std::views::transform(&Parameter::name);
  throw UsageError("there is no argument '{}'", wanted)
      .with_hint("it takes {}", names.empty() ? "none" : join(names, ", "));
}

const StepKind& find_step(std::string_view name) {
  if (const StepKind* operation = find_operation(name)) return *operation;
  const std::span<const StepKind> kinds = all_steps();
  const auto found = std::ranges::find(kinds, name, &StepKind::name);
  if (found != kinds.end()) return *found;
  const auto names = kinds | std::views::transform(&StepKind::name);
  throw UsageError("there is no step '{}'", name).with_hint("choose from {}", join(names, ", "));
}

void check_step(const Step& step, const StepKind& kind) {
  with_error_context(kind.name, [&] {
    for (const auto& [name, value] : step.arguments) kind.parameter(name).check(value);
    for (const Parameter& parameter : kind.parameters) {
      if (parameter.required && !step.arguments.contains(parameter.name))
        throw UsageError("{} is missing", parameter.name);
    }
    if (kind.check != nullptr) kind.check(StepValues(step));
  });
}

LazyImage apply_step(const Step& step, const LazyImage& image, const LazyImage& reference) {
  check_step(step);
  const StepKind& kind = find_step(step.name);
  return with_error_context(kind.name, [&] {
    if (image.info().rank == 0 && kind.effect != StepKind::Effect::conversion)
      throw UsageError("this result has no spatial axes");
    check_axes(image.info());
    return kind.apply({step, image, reference}).with_history(image, step);
  });
}

Step parse_step(std::string_view given, const StepKind& kind) {
  const std::vector<std::string_view> parts = split(given, ':');

  std::vector<std::pair<std::string, std::string>> texts;
  for (const std::string_view part : std::span(parts).subspan(1)) {
    const size_t equals = part.find('=');
    const auto named = std::ranges::find(kind.parameters, part, &Parameter::name);
    if (equals != std::string_view::npos) {
      texts.emplace_back(part.substr(0, equals), part.substr(equals + 1));
    } else if (named != kind.parameters.end() && named->form == Form::flag) {
      texts.emplace_back(part, "true");
    } else if (texts.empty()) {
      texts.emplace_back(kind.parameters.empty() ? part : kind.parameters.front().name, part);
    } else {
      texts.back().second += text(":{}", part);  // As in percentile:1,99.
    }
  }
  Step step{std::string(kind.name)};
  for (const auto& [name, value] : texts) {
    if (!step.arguments.emplace(name, parse_value(kind.parameter(name), value)).second)
      throw UsageError("{} is given twice", name);
  }
  return step;
}

std::string to_text(const Step& step) {
  std::string all = step.name;
  for (const auto& [name, value] : step.arguments) all += text(":{}={}", name, exact_text(value));
  return all;
}

std::string steps_as_text(std::span<const Step> steps) {
  return join(steps | std::views::transform([](const Step& step) { return to_text(step); }), " ");
}

std::string exact_text(double number) {
  std::array<char, 32> digits{};
  const bool plain = number == std::floor(number) && std::abs(number) < 0x1p53;
  const auto format = plain ? std::chars_format::fixed : std::chars_format::general;
  return {digits.data(), std::to_chars(digits.begin(), digits.end(), number, format).ptr};
}

}  // namespace tilewise
