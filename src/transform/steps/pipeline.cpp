// Every random value has its own key, derived from the member's index and the argument's name.
// Changing one member therefore changes no other's values.

#include "transform/steps/pipeline.hpp"

#include "base/parse.hpp"

namespace tilewise {
namespace {

using RangeUse = Parameter::RangeUse;

constexpr Index kSeeds = Index{1} << 48;

const Parameter& parameter_of(const Pipeline& member, std::string_view argument) {
  if (member.is_group())
    throw UsageError(member.step.name, "there is no argument '{}'", argument)
        .with_hint("it takes p and steps");
  const StepKind& kind = find_step(member.step.name);
  return with_error_context(kind.name,
                            [&]() -> const Parameter& { return kind.parameter(argument); });
}

double drawn(Pipeline::Range range, bool whole, RandomKey key) {
  if (!whole) return std::lerp(range.low, range.high, key.uniform());
  return range.low + static_cast<double>(key.below(static_cast<Index>(range.high - range.low) + 1));
}

// The member's step, with `choose(range, parameter, i)` as the i-th value of each random argument.
template <class Choose>
Step with_choices(const Pipeline& member, Choose choose) {
  Step step = member.step;
  for (const auto& [name, ranges] : member.ranges) {
    const Parameter& parameter = find_step(step.name).parameter(name);
    const bool spreads = ranges.size() == 1 && parameter.range_use == RangeUse::each_axis;
    std::vector<double> values(spreads ? 3 : ranges.size());
    for (Index i = 0; i < std::ssize(values); ++i)
      values[i] = choose(ranges[spreads ? 0 : i], parameter, i);
    step.arguments.emplace(name, std::move(values));
  }
  return step;
}

Step draw_step(const Pipeline& member, RandomKey key) {
  Step step = with_choices(member, [&](Pipeline::Range range, const Parameter& parameter, Index i) {
    return drawn(range, parameter.whole, key[parameter.name][i]);
  });
  for (const Parameter& parameter : find_step(step.name).parameters) {
    if (parameter.range_use == RangeUse::seed)
      step.arguments.emplace(parameter.name, static_cast<double>(key["seed"].below(kSeeds)));
  }
  return step;
}

double total_weight(const std::vector<Pipeline>& members) {
  double total = 0;
  for (const Pipeline& member : members) total += member.probability;
  return total;
}

bool happens(const Pipeline& pipeline, RandomKey key) {
  return key["probability"].uniform() < pipeline.probability;
}

void add_steps(const Pipeline& pipeline, RandomKey key, std::vector<Step>& steps) {
  if (!pipeline.is_group()) return steps.push_back(draw_step(pipeline, key));
  double remaining = key["choice"].uniform() * total_weight(pipeline.members);
  Index place = 0;
  for (const Pipeline& member : pipeline.members) {
    const RandomKey own = key[place++];
    const bool is_chosen = remaining >= 0 && remaining < member.probability;
    remaining -= member.probability;
    if (pipeline.step.name == Pipeline::kOneOf ? is_chosen : happens(member, own))
      add_steps(member, own, steps);
  }
}

// `choice` picks among the members of each one_of. Returns how many choices it takes to reach all.
size_t add_extreme(const Pipeline& pipeline, size_t choice, double Pipeline::Range::* end,
                   std::vector<Step>& steps) {
  if (pipeline.probability == 0) return 1;
  if (!pipeline.is_group()) {
    steps.push_back(
        with_choices(pipeline, [&](auto range, const Parameter&, Index) { return range.*end; }));
    return 1;
  }
  const size_t count = pipeline.members.size();
  if (pipeline.step.name == Pipeline::kOneOf)
    return count * add_extreme(pipeline.members[choice % count], choice / count, end, steps);
  size_t most = 1;
  for (const Pipeline& member : pipeline.members)
    most = std::max(most, add_extreme(member, choice, end, steps));
  return most;
}

}  // namespace

Pipeline Pipeline::replaying(const AugmentParams& draw) {
  Pipeline all;
  for (Step step : draw.steps) {
    for (const Parameter& parameter : find_step(step.name).parameters) {
      if (parameter.range_use == RangeUse::seed) step.arguments.emplace(parameter.name, 0);
    }
    all.members.push_back({std::move(step)});
  }
  return all;
}

void Pipeline::set(const std::string& argument, const Step::Value& value) {
  if (value.numbers.size() == 2 && parameter_of(*this, argument).takes_range())
    return set(argument, std::vector<std::vector<double>>{value.numbers});
  with_error_context(step.name,
                     [&, &parameter = parameter_of(*this, argument)] { parameter.check(value); });
  step.arguments.insert_or_assign(argument, value);
}

void Pipeline::set(const std::string& argument, const std::vector<std::vector<double>>& rows) {
  if (!parameter_of(*this, argument).takes_range()) {
    std::vector<double> all;
    for (const auto& row : rows) all.insert(all.end(), row.begin(), row.end());
    const bool is_matrix = argument == "matrix" && std::ranges::all_of(rows, [&](const auto& row) {
                             return row.size() == rows[0].size() && row.size() >= rows.size();
                           });
    if (is_matrix) return set(argument, all);
    throw UsageError(step.name, "{} {}: this takes no range, and no ragged or tall matrix",
                     argument, join(all));
  }
  ranges[argument].clear();
  for (const auto& row : rows) {
    if (row.empty() || row.size() > 2 || row.front() > row.back()) {
      throw UsageError(step.name, "{} {}: a range is two numbers, the lower first", argument,
                       join(row));
    }
    ranges[argument].push_back({row.front(), row.back()});
  }
}

void Pipeline::check() const {
  if (std::isnan(probability) || probability < 0 || probability > 1)
    throw UsageError(step.name, "p {}: give a probability from 0 to 1", probability);
  if (step.name == kOneOf && total_weight(members) == 0)
    throw UsageError("one_of: give it a step whose p is above 0");
  if (is_group()) return;
  if (!members.empty()) throw UsageError(step.name, "only compose and one_of hold steps");
  for (size_t corner = 0; corner < size_t{1} << ranges.size(); ++corner) {
    check_step(with_choices(*this, [&](Range range, const Parameter& parameter, Index) {
      const auto bit = std::distance(ranges.begin(), ranges.find(parameter.name));
      return (corner >> bit) % 2 == 0 ? range.low : range.high;
    }));
  }
}

AugmentParams Pipeline::draw(std::uint64_t seed, Index epoch, Index index) const {
  const RandomKey key = RandomKey(seed)[epoch][index];
  AugmentParams draw;
  if (happens(*this, key)) add_steps(*this, key, draw.steps);
  return draw;
}

std::vector<AugmentParams> Pipeline::extremes() const {
  constexpr size_t kMostChoices = 64;
  std::vector<AugmentParams> draws;
  for (size_t choice = 0, choices = 1; choice < std::min(choices, kMostChoices); ++choice) {
    for (const auto end : {&Range::low, &Range::high})
      choices = std::max(choices, add_extreme(*this, choice, end, draws.emplace_back().steps));
  }
  return draws;
}

}  // namespace tilewise
