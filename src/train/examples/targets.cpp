#include "train/examples/targets.hpp"

#include <cmath>

#include "core/fail.hpp"
#include "core/parse.hpp"
#include "core/transfer.hpp"
#include "io/csv.hpp"
#include "transform/normalize.hpp"

namespace tilewise {
namespace {

using Kind = Loss::Kind;

constexpr float kWhite = 255;

// Labels that are all numbers name no classes. One word among numbers is a slip, as is the reverse.
std::vector<std::string> classes_in(std::span<Examples* const> splits) {
  std::map<std::string, std::string> names;  // By their lower case.
  Index balance = 0;
  for (const std::string& word : splits.front()->words) balance += number_in(word) ? -1 : 1;
  if (balance <= 0) return {};
  for (const std::string& word : splits.front()->words) {
    if (!number_in(word)) names.emplace(lower_case(word), word);
  }
  std::vector<std::string> classes(names.size());
  std::ranges::transform(names, classes.begin(), [](const auto& entry) { return entry.second; });
  return classes;
}

int channels_of_targets(const Examples& examples) {
  int channels = static_cast<int>(examples.values_each);
  if (examples.mask) examples.at(0, [&] { channels = examples.mask(0).info().visible_channels(); });
  return channels;
}

bool has_labels(const Examples& examples) {
  bool labels = examples.has_labels;
  if (examples.mask) examples.at(0, [&] { labels = !is_float(examples.mask(0).info().dtype); });
  return labels;
}

bool suits(float target, const Criterion& criterion) {
  if (target == criterion.loss.ignored || std::isnan(target)) return true;
  if (criterion.loss.kind == Kind::squared_error) return !std::isinf(target);
  if (!criterion.has_labels()) return target >= 0 && target <= 1;
  return target >= 0 && target < static_cast<float>(criterion.outputs) &&
         target == std::floor(target);
}

[[noreturn]] void refuse(float target, const Criterion& criterion, std::string_view what) {
  const std::string wanted = criterion.loss.kind == Kind::squared_error ? "finite numbers"
                             : criterion.has_labels()
                                 ? text("labels from 0 to {}", criterion.outputs - 1)
                                 : "values from 0 to 1";
  fail(Fault::usage, "{} {}, which is out of range; give {}, or set ignore in [loss]", what, target,
       wanted);
}

// Looks at every value of a mask.
class Inspection final : public Sink {
 public:
  struct Findings {
    std::optional<float> unsuitable;  // The least.
    bool has_grey = false;            // Neither 0 nor white.
  };

  Inspection(const ArrayInfo& info, const Criterion& criterion, Findings& findings)
      : tile_(default_tile(info)), criterion_(criterion), findings_(findings) {}

  Layout layout() const override { return {.tile = tile_, .growth = 0}; }
  void write(const View& pixels) override {
    Findings own;
    for_each_row(pixels.box, [&](Index z, Index y) {
      for (const float value :
           std::span(pixels.row<float>(z, y), pixels.width() * pixels.channels)) {
        own.has_grey = own.has_grey || (value != 0 && value != kWhite && !std::isnan(value));
        if (!suits(value, criterion_))
          own.unsuitable = std::min(value, own.unsuitable.value_or(value));
      }
    });
    const std::lock_guard lock(mutex_);
    findings_.has_grey = findings_.has_grey || own.has_grey;
    if (own.unsuitable)
      findings_.unsuitable = std::min(*own.unsuitable, findings_.unsuitable.value_or(kInfinity));
  }

 private:
  Extent tile_;
  const Criterion& criterion_;
  Findings& findings_;
  std::mutex mutex_;
};

}  // namespace

std::vector<std::string> number_labels(std::span<Examples* const> splits,
                                       std::vector<std::string> classes) {
  const bool are_stated = !classes.empty();
  if (!are_stated) classes = classes_in(splits);
  std::map<std::string, double> numbers;
  for (const std::string& name : classes) numbers.emplace(lower_case(name), numbers.size());
  for (Examples* examples : splits) {
    for (Index i = 0; i < std::ssize(examples->words); ++i) {
      const std::string& word = examples->words[i];
      const auto named = numbers.find(lower_case(word));
      std::optional<double> number = are_stated || classes.empty() ? number_in(word) : std::nullopt;
      if (named != numbers.end()) number = named->second;
      if (!number) {
        fail(Fault::usage,
             "{}: its label '{}' is not {}; correct it, or list the classes in [data]",
             examples->place(i), word,
             classes.empty() ? "a number, as the others are" : "one of " + join(classes, ", "));
      }
      examples->values.push_back(static_cast<float>(*number));
      examples->values_each = 1;
    }
    examples->words.clear();
  }
  return classes;
}

std::optional<int> outputs_for(const TrainingConfig& config, const Examples& examples,
                               std::span<const std::string> classes) {
  const int channels = channels_of_targets(examples);
  const Kind kind =
      config.loss.kind.value_or(has_labels(examples) ? Kind::cross_entropy : Kind::squared_error);
  if (channels > 1 || kind == Kind::squared_error || kind == Kind::binary_cross_entropy)
    return channels;
  if (!classes.empty()) return static_cast<int>(classes.size());
  if (examples.mask) return std::nullopt;
  std::map<double, Index> first_with = {{0, 0}, {1, 0}};
  for (Index i = 0; i < examples.count; ++i) {
    const double label = examples.values[i];
    if (label != config.loss.ignore && label < kMostChannels) first_with.emplace(label, i);
  }
  const auto [largest, example] = *first_with.rbegin();
  if (largest >= 2 * static_cast<double>(first_with.size())) {
    fail(Fault::usage,
         "{}: its label is {}, and most labels below that are unused; correct it, or set ignore in "
         "[loss] or outputs in [model]",
         examples.place(example), largest);
  }
  return static_cast<int>(largest) + 1;
}

Criterion criterion_for(const TrainingConfig& config, const Examples& examples, int outputs) {
  const LossConfig& given = config.loss;
  Criterion criterion = {.outputs = outputs,
                         .target_channels = channels_of_targets(examples),
                         .is_dense = static_cast<bool>(examples.mask)};
  const Kind for_labels =
      criterion.target_channels < outputs ? Kind::cross_entropy : Kind::binary_cross_entropy;
  const Kind kind = given.kind.value_or(has_labels(examples) ? for_labels : Kind::squared_error);
  const bool takes_labels = kind == Kind::cross_entropy || kind == Kind::dice;
  const bool suits_labels = takes_labels && criterion.target_channels == 1 && outputs > 1;
  const bool suits_values = kind != Kind::cross_entropy && criterion.target_channels == outputs;
  if (!suits_labels && !suits_values) {
    fail(Fault::usage,
         "{}: {} needs {}, and there are {} outputs and {} targets{}; choose another loss, or set "
         "outputs in [model]",
         config.where("loss.name"), kLossNames[static_cast<int>(kind)],
         kind == Kind::cross_entropy ? "one label for several outputs" : "a target for each output",
         outputs, criterion.target_channels, criterion.is_dense ? " in a mask's pixel" : "");
  }
  if (!given.class_weights.empty() &&
      (kind != Kind::cross_entropy || std::ssize(given.class_weights) != outputs)) {
    fail(Fault::usage, "{}: give one for each of the {} classes, and only with cross_entropy",
         config.where("loss.class_weights"), outputs);
  }
  criterion.loss = {
      kind, {given.class_weights.begin(), given.class_weights.end()}, given.ignored()};
  return criterion;
}

void check_values(const Examples& examples, const Criterion& criterion) {
  if (examples.count > 0 && (static_cast<bool>(examples.mask) != criterion.is_dense ||
                             channels_of_targets(examples) != criterion.target_channels))
    fail(Fault::usage, "{}: its targets are not like those for training; make them so",
         examples.place(0));
  for (Index i = 0; i < examples.count; ++i) {
    for (const float value : examples.values_of(i)) {
      if (!suits(value, criterion))
        examples.at(i, [&] { refuse(value, criterion, "its target is"); });
    }
  }
}

std::optional<std::string> rare_class(const Examples& examples, const Criterion& criterion,
                                      std::span<const std::string> classes) {
  constexpr Index kUsualAtLeast = 4;  // Of the commonest class, for one example to stand out.
  if (criterion.is_dense || !criterion.has_labels()) return std::nullopt;
  std::vector<Index> counts(criterion.outputs);
  for (const float label : examples.values) {
    if (label != criterion.loss.ignored) ++counts[static_cast<size_t>(label)];
  }
  const auto single = std::ranges::find(counts, 1);
  if (single == counts.end() || std::ranges::max(counts) < kUsualAtLeast) return std::nullopt;
  const auto label = single - counts.begin();
  const auto example = std::ranges::find(examples.values, static_cast<float>(label));
  return text("{}: no other example has its label, {}; check it",
              examples.place(example - examples.values.begin()),
              label < std::ssize(classes) ? classes[label] : std::to_string(label));
}

double check_masks(const Examples& examples, const Criterion& criterion, const JobRunner& run) {
  Inspection::Findings findings;
  std::optional<Index> first_unsuitable;
  float value = 0;
  for (Index i = 0; i < examples.count && criterion.is_dense; ++i) {
    examples.at(i, [&] {
      const Picture mask = examples.mask(i);
      const ArrayPtr floats = normalize(mask.array(), mask, {}, {}, {});
      run([&](Job& job) {
        return plan_transfer(job, *floats,
                             std::make_shared<Inspection>(floats->info(), criterion, findings),
                             "checking");
      });
    });
    if (findings.unsuitable && !first_unsuitable)
      std::tie(first_unsuitable, value) = std::pair(i, *findings.unsuitable);
    if (first_unsuitable &&
        (findings.has_grey || (criterion.has_labels() && criterion.outputs > 2)))
      examples.at(*first_unsuitable, [&] { refuse(value, criterion, "its mask holds"); });
  }
  return first_unsuitable ? kWhite : 1;
}

}  // namespace tilewise
