#include "train/preparation.hpp"

#include "core/parse.hpp"
#include "transform/crop.hpp"
#include "transform/tissue.hpp"

namespace tilewise {
namespace {

Index least_bytes(const JobPlanner& plan) { return smallest_budget({.threads = 1}, plan); }

// Only the conversions of a draw fit anything.
Draw conversions_of(Draw draw) {
  std::erase_if(draw.steps, [](const Step& step) {
    return find_step(step.name).effect != StepKind::Effect::converts;
  });
  return draw;
}

}  // namespace

Index least_job_bytes(const DataSet& data) {
  const std::vector<Draw> draws = data.pipeline.extremes();
  Index least = 0;
  for (Index source = 0; source < data.images.kinds(); ++source) {
    if (data.patches && data.patches->tissue_threshold) {
      const auto survey = survey_tissue(data.images[source], *data.patches->tissue_threshold);
      least = std::max(least, least_bytes(measuring(survey)));
    }
    for (const Draw& draw : draws) {
      const DataSet::Sample sample = data.central_sample(source, draw);
      for (const ArrayPtr& array : {sample.image, sample.mask}) {
        if (array) least = std::max(least, least_bytes(loading(*array, nullptr)));
      }
    }
  }
  return least;
}

std::vector<std::string> prepare(const DataSet& data, const Resources& resources) {
  std::vector<std::string> warnings;
  const std::vector<Draw> draws = data.pipeline.extremes();
  for (Index source = 0; source < data.images.size(); ++source) {
    const auto run = [&](const JobPlanner& plan) {
      for (const std::string& warning : run_job(resources, plan).warnings) {
        const std::string named = text("{}: {}", data.name_of(source), warning);
        if (std::ranges::count(warnings, named) == 0) warnings.push_back(named);
      }
    };
    naming(data.name_of(source), [&] {
      if (data.patches && data.patches->tissue_threshold) data.tissue_of(source, run);
      std::vector<std::string> done = {""};
      for (const Draw& draw : draws) {
        const Draw fitted = conversions_of(draw);
        if (std::ranges::count(done, fitted.to_text()) > 0) continue;
        done.push_back(fitted.to_text());
        const ArrayPtr corner = crop(fitted.image(data.images[source]).array(), Box::of({1, 1, 1}));
        Pixel pixel(corner->info().pixel_bytes());
        run(loading(*corner, pixel.data()));
      }
    });
  }
  return warnings;
}

}  // namespace tilewise
