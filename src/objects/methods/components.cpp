// The two methods that need no context beyond a tile, and so take objects of any size.

#include "base/error.hpp"
#include "objects/labeller.hpp"
#include "objects/methods/methods.hpp"

namespace tilewise::objects {
namespace {

// Takes SciPy's and scikit-image's count of axes, or the number of neighbours.
int connectivity_of(const MethodArguments& given) {
  const auto stated = static_cast<int>(given.number("connectivity", 1));
  const int rank = given.fields.rank;
  const std::vector<int> neighbours = rank == 3 ? std::vector{6, 18, 26} : std::vector{4, 8};
  for (int axes = 1; axes <= rank; ++axes) {
    if (stated == axes || stated == neighbours[axes - 1]) return axes;
  }
  throw UsageError(text("connectivity {}", stated), "give 1 to {}, or the neighbours: {}", rank,
                   join(neighbours, ", "));
}

void use_mask(const MethodArguments& given, ForegroundRule rule, ObjectSpec& spec) {
  if (given.flag("fill_holes")) spec.hole_values.emplace(rule.stored(), rule.threshold);
  spec.foreground = std::move(rule);
  spec.tile_pixels = volume(Foreground::tiling_of(given.fields).tile());
}

void for_each_tile(Job& job, const Foreground& foreground,
                   const std::function<void(Index tile, const ForegroundTile&)>& visit) {
  const Index count = foreground.tiling().size();
  job.parallel_for(count, [&](Index tile, int worker) {
    if (worker == 0)
      job.report_progress("finding objects",
                          static_cast<double>(tile) / static_cast<double>(count));
    const auto content = foreground.buffers().acquire();
    foreground.get(tile, *content);
    if (!content->runs.empty()) visit(tile, *content);
  });
}

}  // namespace

void configure_components(const MethodArguments& given, ObjectSpec& spec) {
  use_mask(given, given.mask_rule(given.channel("channel")), spec);
  spec.rules.joining = ObjectMap::Joining::by_caller;
  spec.plan = [connectivity = connectivity_of(given)](Job& job, const Foreground& foreground,
                                                      ObjectMap& map, Index /*freed_bytes*/) {
    const auto labeller = std::make_shared<Labeller>(job, map, Labeller::Rules{connectivity});
    return [&job, &foreground, labeller] {
      labeller->start();
      for_each_tile(job, foreground, [&](Index tile, const ForegroundTile& content) {
        std::vector<std::int32_t> classes(content.labels.size());
        std::ranges::transform(content.labels, classes.begin(), as_class);
        labeller->add(tile, content.runs, classes,
                      foreground.has_probabilities() ? content.values : std::span<const float>());
      });
      labeller->finish();
    };
  };
}

void configure_labels(const MethodArguments& given, ObjectSpec& spec) {
  const std::optional<int> channel = given.channel("channel");
  if (!channel && given.fields.colour_channels() > 1)
    throw UsageError("the image has {} channels, and labels have one",
                     given.fields.colour_channels())
        .with_hint("choose it with {}, or find objects with {}", option("channels"),
                   option("objects"));
  ForegroundRule rule = given.mask_rule(channel);
  rule.kind = ForegroundRule::Kind::values;
  rule.may_be_intensities = false;
  use_mask(given, std::move(rule), spec);
  spec.rules.joining = ObjectMap::Joining::by_kept_key;
  spec.info.class_names = given.fields.class_names;
  spec.plan = [](Job& job, const Foreground& foreground, ObjectMap& map, Index /*freed_bytes*/) {
    return [&job, &foreground, &map] {
      for_each_tile(job, foreground, [&](Index tile, const ForegroundTile& content) {
        const auto found = map.buffers().acquire();
        found->clear();
        for (const Index label : content.labels) found->parts.push_back({.id = label});
        for (const Run& run : content.runs) found->add(run.begin, run.length, run.item);
        map.add(tile, *found);
      });
    };
  };
}

}  // namespace tilewise::objects
