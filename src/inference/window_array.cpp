// The result is swept in strips, as a network is. A ring as deep as one window's output holds the
// weighted sums, and a row is finished once every window that begins at or above it has run. Only
// windows that lie across the edge of a strip run more than once.

#include "array/view.hpp"
#include "backend/device.hpp"
#include "base/grid.hpp"
#include "inference/arrays.hpp"
#include "inference/window_runner.hpp"
#include "runtime/session.hpp"

namespace tilewise {
namespace {

constexpr double kOverlapOfModelsWindow = 0.5;

struct WindowSpec {
  Inference inference;
  EngineFactory engine;
  WindowGrid windows;
  Graph postprocessing;  // From the blended scores, pixel by pixel.
  bool labels;           // They are not blended: the window whose centre is nearest gives each.
};

class BlendReader final : public Reader {
 public:
  BlendReader(Job& job, const WindowSpec& spec, const ArrayInfo& info, const Access& access)
      : job_(job),
        spec_(spec),
        windows_(spec.windows),
        info_(info),
        access_(access),
        axis_(info.first_axis()),
        depth_(windows_.patch()[axis_]),
        channels_(windows_.result().channels),
        caller_bytes_(access.band * info.pixel_bytes()),
        runner_(job, spec.inference, spec.engine, windows_, access.region),
        claim_(job.budget().claim(bytes_for(strip_of(1)), bytes_for(strip_of(kMaxDimension)),
                                  kNetworkWeight)),
        host_(open_device(job, "cpu")) {
    job.cost_estimator().add(
        {[this](PlanReport& plan) { describe(plan); }, [this] { return runner_.tune(); }});
  }

  void start() override {
    const Grid grid(access_.region, widest_strip(), access_.region.origin());
    for (Index i = 0; i < grid.size(); ++i) strips_.push_back(grid[i]);
    job_.count(&Report::strips, grid.size());
    const Index floats = depth_ * pixels_per_row(widest_strip()) * Index{sizeof(float)};
    sums_ = job_.budget().allocate(floats * channels_);
    weights_ = job_.budget().allocate(floats);
    for (const Graph::Node& node : std::span(spec_.postprocessing.nodes).subspan(1))
      postprocessing_.push_back(host_->prepare({*node.op, node.extent, node.channels}, {}));
    runner_.start();
    const OutputGeometry& result = windows_.result();
    if (runner_.mask() && !windows_.is_heat_map())
      tissue_.emplace(*runner_.mask(), result.extent, result.offset, result.stride);
  }

  std::vector<Box> strips() const override { return strips_; }

  void read(const View& out) override {
    if (!part_.contains(out.box)) {
      part_ = out.box.with(axis_, {out.box[axis_].begin, access_.region[axis_].end});
      next_window_ = 0;
      cleared_ = part_[axis_].begin;
    }
    for (Index row = out.box[axis_].begin; row < out.box[axis_].end; ++row) {
      for (cleared_ = std::max(cleared_, row); cleared_ < row + depth_; ++cleared_) {
        zero_pixels(slot(sums_, channels_, cleared_));
        zero_pixels(slot(weights_, 1, cleared_));
      }
      Box numbers = windows_.touching(part_.with(axis_, {row, row + 1}));
      numbers[axis_].begin = std::max(numbers[axis_].begin, next_window_);
      next_window_ = numbers[axis_].end;
      if (!numbers.empty()) run(numbers, row);
      finish(row, out);
    }
    if (tissue_) tissue_->zero_outside(out);
    runner_.inputs().mark_invalid(out, info_, windows_.result());
  }

 private:
  void run(const Box& numbers, Index row) {
    const auto strip =
        std::ranges::find_if(strips_, [&](const Box& box) { return box.contains(part_); });
    const Interval all = windows_.touching(*strip)[axis_];
    runner_.run(
        numbers,
        [&](const Point& number, const View& part) {
          add(windows_.output_origin(number), part, row);
        },
        [&](double share) {
          const double rows = static_cast<double>(numbers[axis_].begin - all.begin) +
                              share * static_cast<double>(numbers[axis_].size());
          const double strips =
              static_cast<double>(strip - strips_.begin()) + rows / static_cast<double>(all.size());
          if (access_.on_progress)
            access_.on_progress(strips / static_cast<double>(strips_.size()));
        });
  }

  void describe(PlanReport& plan) {
    constexpr double kRecoloursToBlend = 2;
    const Grid grid(access_.region, widest_strip(), access_.region.origin());
    Index count = 0;
    for (Index i = 0; i < grid.size(); ++i) count += windows_.touching(grid[i]).volume();
    runner_.describe(count, plan);
    plan.work_estimate += WorkEstimate::of(
        WorkKind::recolour,
        kRecoloursToBlend * static_cast<double>(count * volume(windows_.patch())) * channels_);
    plan.unused_bytes += claim_.granted - bytes_for(widest_strip());
  }

  // Of those that divide the region evenly, and fit.
  Extent widest_strip() const {
    constexpr Index kWidthsPerHalving = 16;
    const Extent all = access_.region.extent();
    const Index longest = *std::max_element(all.begin() + axis_ + 1, all.end());
    Index count = 1;
    while (bytes_for(strip_of(ceil_div(longest, count))) > claim_.granted)
      count += ceil_div(count, kWidthsPerHalving);
    return strip_of(ceil_div(longest, count));
  }

  // A strip of about this side, and no narrower than a window's output.
  Extent strip_of(Index side) const {
    Extent extent = access_.region.extent();
    for (int a = axis_ + 1; a <= kX; ++a)
      extent[a] =
          std::min(extent[a], round_up(std::max(side, windows_.patch()[a]), access_.alignment[a]));
    return extent;
  }
  Index pixels_per_row(const Extent& strip) const { return volume(strip) / strip[axis_]; }
  Index bytes_for(const Extent& strip) const {
    return pixels_per_row(strip) *
           (depth_ * (channels_ + 1) * Index{sizeof(float)} + caller_bytes_);
  }

  View slot(const Buffer& ring, int channels, Index row) const {
    View view = View::dense(ring.data(), DType::f32, channels, part_.with(axis_, {row, row + 1}));
    view.data += row % depth_ * view.batch_stride;
    return view;
  }

  // `part` is in the coordinates of a window's output, which begins at `origin`.
  void add(const Point& origin, const View& part, Index first_row) const {
    const View patch = part.moved_to(part.box.shifted(origin).origin());
    const Box box = intersect(patch.box, part_.with(axis_, {first_row, part_[axis_].end}));
    const auto weigh = spec_.labels ? &WindowGrid::curve : &WindowGrid::weight;
    job_.parallel_for(box[axis_].size(), [&](Index i, int) {
      const Index row = box[axis_].begin + i;
      const View sums = slot(sums_, channels_, row);
      const View weights = slot(weights_, 1, row);
      for_each_row(box.with(axis_, {row, row + 1}), [&](Index z, Index y) {
        for (Index x = box[kX].begin; x < box[kX].end; ++x) {
          const float weight = (windows_.*weigh)(z - origin[kZ], y - origin[kY], x - origin[kX]);
          const float* from = patch.at<float>(z, y, x);
          float* to = sums.at<float>(z, y, x);
          float& total = *weights.at<float>(z, y, x);
          if (!spec_.labels) {
            for (int c = 0; c < channels_; ++c) to[c] += weight * from[c];
            total += weight;
          } else if (weight > total) {
            std::copy_n(from, channels_, to);
            total = weight;
          }
        }
      });
    });
  }

  // A pixel that no window reached is 0.
  void finish(Index row, const View& out) const {
    View scores = slot(sums_, channels_, row);
    const View weights = slot(weights_, 1, row);
    const std::span<const float> totals(reinterpret_cast<float*>(weights.data),
                                        weights.box.volume());
    const auto for_each_score = [&](auto change) {
      auto* pixel = reinterpret_cast<float*>(scores.data);
      for (const float total : totals) {
        for (int c = 0; c < scores.channels; ++c) change(pixel[c], total);
        pixel += scores.stride[kX] / Index{sizeof(float)};
      }
    };
    if (!spec_.labels) for_each_score([](float& score, float total) { score /= total; });
    for (size_t i = 0; i < postprocessing_.size(); ++i) {
      const View next = scores.channel_range(0, spec_.postprocessing.nodes[i + 1].channels);
      postprocessing_[i]->run({{&scores, 1}, next});
      scores = next;
    }
    for_each_score([](float& score, float total) { score = total > 0 ? score : 0; });
    convert_pixels(scores, out);
  }

  Job& job_;
  const WindowSpec& spec_;
  const WindowGrid& windows_;
  const ArrayInfo& info_;
  Access access_;
  int axis_;
  Index depth_;
  int channels_;
  Index caller_bytes_;
  WindowRunner runner_;
  const Claim& claim_;
  std::unique_ptr<Device> host_;
  std::vector<std::unique_ptr<Kernel>> postprocessing_;
  std::optional<ResampledMask> tissue_;
  std::vector<Box> strips_;
  Buffer sums_;
  Buffer weights_;

  Box part_;               // What is being read of the current strip.
  Index next_window_ = 0;  // Along the first axis.
  Index cleared_ = 0;      // The end of the rows that the ring holds.
};

ArrayInfo describe_windows(const WindowSpec& spec) {
  ArrayInfo info = describe_result(spec.inference, spec.windows.result());
  info.is_costly = spec.windows.is_heat_map() || spec.inference.options.planes;
  return info;
}

class WindowArray final : public Array {
 public:
  explicit WindowArray(WindowSpec spec) : Array(describe_windows(spec)), spec_(std::move(spec)) {}

  AccessOrder order() const override { return AccessOrder::strips; }

  std::unique_ptr<Reader> open(Job& job, const Access& access) const override {
    return std::make_unique<BlendReader>(job, spec_, info(), access);
  }

 private:
  WindowSpec spec_;
};

}  // namespace

ArrayPtr apply_in_windows(Inference& inference) {
  const ArrayInfo& input = inference.input();
  const Extent window = window_of(inference.options, inference.rank());
  EngineFactory engine = choose_engine(inference, window);
  if (inference.is_window_from_model && volume(engine.output.extent) > 1) {
    inference.options.overlap = inference.options.overlap.value_or(kOverlapOfModelsWindow);
    if (!inference.gives_labels())
      inference.options.blend = inference.options.blend.value_or(Blend::gaussian);
  }
  Extent covered = input.extent;
  for (const int a : kAxes) covered[a] = std::max(covered[a], window[a]);
  if (covered != input.extent) inference.padded = covered;
  InferOptions options = inference.options;
  if (inference.gives_labels()) options.blend = Blend::gaussian;
  WindowGrid windows(input.extent, window, engine.output, options);
  Graph postprocessing = {
      .input_count = 1, .nodes = {{.channels = windows.result().channels}}, .outputs = {0}};
  add_postprocessing(postprocessing, inference.options);
  Inference extended = inference;
  if (windows.is_heat_map())
    extended.normalize_to(windows.input_of(Box::of(windows.result().extent)).extent());
  return std::make_shared<WindowArray>(WindowSpec{std::move(extended), std::move(engine),
                                                  std::move(windows), std::move(postprocessing),
                                                  inference.gives_labels()});
}

}  // namespace tilewise
