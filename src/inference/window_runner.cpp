#include "inference/window_runner.hpp"

#include "array/axes.hpp"
#include "base/error.hpp"
#include "base/grid.hpp"
#include "graph/passes.hpp"

namespace tilewise {
namespace {

constexpr Index kLongestWindow = 65536;

// The same pixels, where they lie once a whole patch of this size is flipped.
View flipped(View view, int flip, const Extent& patch) {
  for (const int a : kAxes) {
    if (!is_flipped(flip, a)) continue;
    view = mirrored_along(view, a);
    view.box[a] = {patch[a] - view.box[a].end, patch[a] - view.box[a].begin};
  }
  return view;
}

}  // namespace

WindowRunner::WindowRunner(Job& job, const Inference& inference, const EngineFactory& factory,
                           const WindowGrid& windows, const Box& region)
    : inference_(inference),
      windows_(windows),
      flips_(inference.options.tta ? 1 << inference.rank() : 1),
      inputs_(job, inference) {
  const Box numbers = windows.touching(region);
  const WorkEstimate load =
      inputs_.open(std::vector(inference.inputs.size(), windows.input_of(numbers)));
  engine_ = factory.open(job, flips_ * numbers[kX].size(), flips_ * numbers.volume(), load);
}

void WindowRunner::describe(Index windows, PlanReport& plan) {
  NetworkReport& network = engine_->describe(windows * flips_, plan);
  network.rank = inference_.rank();
  network.windows = windows;
}

void WindowRunner::start() {
  free_idle_buffers(inference_.warm.get());
  inputs_.start();
  if (const auto cells = mask())
    tissue_.emplace(*cells, inference_.input().extent, Triple{}, Triple{1, 1, 1});
  engine_->start();
}

void WindowRunner::run(const Box& numbers, const Use& use,
                       const std::function<void(double)>& on_progress, bool uses_at_once) {
  std::vector<Point> wanted;
  const Grid all(numbers, {1, 1, 1});
  for (Index i = 0; i < all.size(); ++i) {
    if (!tissue_ || !tissue_->wanted_in(windows_.input_of(all[i])).empty())
      wanted.push_back(all.row_major(i));
  }
  const auto flip_of = [&](Index patch) { return static_cast<int>(patch % flips_); };
  engine_->run({std::ssize(wanted) * flips_,
                [&](Index patch, size_t input, const View& out) {
                  read(wanted[patch / flips_], flip_of(patch), input, out);
                },
                [&](Index patch, size_t /*output*/, const View& pixels) {
                  use(wanted[patch / flips_], flipped(pixels, flip_of(patch), windows_.patch()));
                  on_progress(static_cast<double>(patch) /
                              static_cast<double>(std::ssize(wanted) * flips_));
                },
                uses_at_once && flips_ == 1});
}

void WindowRunner::read(const Point& number, int flip, size_t input, const View& out) const {
  const Point corner = windows_.input_of(Box::at(number, {1, 1, 1})).origin();
  inputs_[input].read(
      out.moved_to(flipped(out, flip, windows_.window()).box.shifted(corner).origin()));
  for (const int a : kAxes) {
    if (is_flipped(flip, a)) reverse_along(out, a);
  }
}

Extent window_of(const InferOptions& options, int rank) {
  const std::vector<double> given(options.window.begin(), options.window.end());
  const Triple sides = positive_per_axis(given, rank, option("window"), 1);
  if (std::ranges::max(sides) > kLongestWindow)
    throw UsageError(option("window", join(options.window)), "give at most {}", kLongestWindow);
  const bool valid = !options.overlap || (*options.overlap >= 0 && *options.overlap < 1);
  if (!valid)
    throw UsageError(option("overlap", *options.overlap), "give 0 or more, and less than 1");
  return {static_cast<Index>(sides[kZ]), static_cast<Index>(sides[kY]),
          static_cast<Index>(sides[kX])};
}

EngineFactory choose_engine(const Inference& inference, const Extent& window) try {
  return executor_engine(inference, window);
} catch (const Unsupported& error) {
  return ort_engine(inference, window, error.message());
}

}  // namespace tilewise
