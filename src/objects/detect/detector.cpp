#include "objects/detect/detector.hpp"

#include "array/validity.hpp"
#include "objects/detect/merger.hpp"
#include "transform/colour/colour.hpp"

namespace tilewise::objects {
namespace {

constexpr double kUsualWindowOverlap = 0.2;
constexpr double kLetterboxGrey = 114;
// Memory is claimed for two rows of windows with this many boxes each, and for more if it is spare.
constexpr Index kUsualBoxes = 300;

Inference listing_boxes(Inference inference) {
  inference.lists_boxes = true;
  return inference;
}

// The overlap is a whole number of pixels, rounded down, as in SAHI.
WindowGrid windows_over(const Extent& image, const Extent& window, InferOptions options) {
  constexpr double kRounding = 1e-6;
  const auto side = static_cast<double>(window[kX]);
  options.overlap =
      (std::floor(options.overlap.value_or(kUsualWindowOverlap) * side) - kRounding) / side;
  return {image, window, {.extent = window}, options};
}

Extent covering(Extent image, const Extent& window) {
  for (const int a : kAxes) image[a] = std::max(image[a], window[a]);
  return image;
}

}  // namespace

class Detector::Run {
 public:
  Run(Job& job, const Detector& detector, std::function<void(const Detection&)> take)
      : job_(job),
        detector_(detector),
        take_(std::move(take)),
        all_(detector.windows_.touching(Box::of(detector.windows_.result().extent))),
        runner_(job, detector.inference_, detector.engine_, detector.windows_,
                Box::of(detector.windows_.result().extent)),
        merger_(detector.least_share_),
        claim_(job.budget().claim(bytes_for(std::min(kUsualBoxes, detector.head_.candidates())),
                                  bytes_for(detector.head_.candidates()))),
        unfinished_(all_[kX].size()) {
    job.budget().reserve(job.threads() * detector.head_.candidates() * Merger::kBytesPerBox);
    job.cost_estimator().add({[this](PlanReport& plan) { runner_.describe(all_.volume(), plan); },
                              [this] { return runner_.tune(); }});
  }

  void run() {
    runner_.start();
    for (Index row = 0; row < all_[kY].end && !runner_.inputs().is_all_glass(); ++row) {
      runner_.run(
          all_.with(kY, {row, row + 1}),
          [&](const Point& number, const View& part) { add(number, part); },
          [&](double share) {
            job_.report_progress("detecting", (static_cast<double>(row) + share) /
                                                  static_cast<double>(all_[kY].end));
          },
          true);
      const Box next = window_at({0, row + 1, 0});
      merger_.flush(row + 1 < all_[kY].end ? static_cast<double>(next[kY].begin) : HUGE_VAL,
                    [&](const Detection& box) {
                      job_.count(&Report::objects);
                      take_(box);
                    });
    }
  }

 private:
  // The boxes of a window whose output comes in parts.
  struct Unfinished {
    Index pixels = 0;
    std::vector<Detection> boxes;
  };

  Index bytes_for(Index boxes) const { return 2 * all_[kX].size() * boxes * Merger::kBytesPerBox; }
  Box window_at(const Point& number) const {
    return detector_.windows_.input_of(Box::at(number, {1, 1, 1}));
  }

  void add(const Point& number, const View& part) {
    const Head& head = detector_.head_;
    auto& [pixels, boxes] = unfinished_[number[kX]];
    head.decode(part, boxes);
    pixels += part.box.volume();
    if (pixels < volume(detector_.engine_.output.extent)) return;
    head.finish(boxes);
    const Box window = intersect(window_at(number), detector_.image_.box());
    const std::lock_guard lock(mutex_);
    for (Detection box : boxes) {
      box.window = number[kY] * all_[kX].end + number[kX];
      if (place(box, window)) merger_.add(box);
    }
    unfinished_[number[kX]] = {};
    if (merger_.size() * Merger::kBytesPerBox > claim_.granted)
      throw BudgetError("the budget does not hold the {} boxes that wait to be merged",
                        merger_.size())
          .with_hint("raise {} or {}", option("score"), option("memory"));
  }

  // Moves a box from its window to the image, and clips it to the window unless it is oriented.
  // Returns whether anything is left of it.
  bool place(Detection& box, const Box& window) const {
    const auto [depth, height, width] = to_triple(window.extent());
    if (detector_.head_.is_oriented()) {
      if (box.x > width || box.y > height) return false;
    } else {
      const Detection clipped = Detection::between(
          std::max(box.x - box.width / 2, 0.0), std::max(box.y - box.height / 2, 0.0),
          std::min(box.x + box.width / 2, width), std::min(box.y + box.height / 2, height));
      std::tie(box.x, box.y, box.width, box.height) =
          std::tie(clipped.x, clipped.y, clipped.width, clipped.height);
    }
    box.x += static_cast<double>(window[kX].begin);
    box.y += static_cast<double>(window[kY].begin);
    return box.width > 0 && box.height > 0;
  }

  Job& job_;
  const Detector& detector_;
  std::function<void(const Detection&)> take_;
  Box all_;  // The windows' grid indices.
  WindowRunner runner_;
  Merger merger_;
  const Claim& claim_;
  std::vector<Unfinished> unfinished_;  // By column.
  std::mutex mutex_;                    // Guards the merger.
};

Detector::Detector(Inference inference, const DetectOptions& options, Index named,
                   bool states_colours)
    : inference_(listing_boxes(std::move(inference))),
      image_(inference_.input()),
      window_(window_of(inference_.options, 2)),
      engine_(choose_engine(inference_, window_)),
      head_(*inference_.model, engine_.output, window_, options, named),
      windows_(windows_over(covering(image_.extent, window_), window_, inference_.options)),
      least_share_(options.merge) {
  LazyImage& pixels = inference_.images.front();
  if (head_.kind() == DetectorHead::fastestdet && !states_colours && image_.colour_channels() == 3)
    pixels = LazyImage(select_channels(pixels.array(), {2, 1, 0}, true));
  const Extent padded = covering(image_.extent, window_);
  if (padded != image_.extent && image_.dtype == DType::u8 && !declares_invalid(image_))
    pixels = pixels.with_fill({kLetterboxGrey}, false);
  inference_.normalize_to(padded);
}

std::function<void()> Detector::plan(Job& job, std::function<void(const Detection&)> take) const {
  return [run = std::make_shared<Run>(job, *this, std::move(take))] { run->run(); };
}

}  // namespace tilewise::objects
