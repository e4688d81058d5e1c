#include "stream/window_runner.hpp"

#include "core/grid.hpp"
#include "graph/mirror.hpp"

namespace tilewise {
namespace {

constexpr Extent kReadPiece = {16, 64, 256};

View flipped(View view, int flip) {
  for (const int a : kAxes) {
    if (!is_flipped(flip, a)) continue;
    view.data += (view.box[a].size() - 1) * view.stride[a];
    view.stride[a] = -view.stride[a];
  }
  return view;
}

// `mean` is that of `count` views, and becomes that of one more.
void add_to_mean(const View& more, const View& mean, int count) {
  const float share = 1 / static_cast<float>(count + 1);
  for_each_row(mean.box, [&](Index z, Index y) {
    for (Index x = 0; x < mean.width(); ++x) {
      const float* from = more.at<float>(z, y, x);
      float* to = mean.at<float>(z, y, x);
      for (int c = 0; c < mean.channels; ++c) to[c] = (1 - share) * to[c] + share * from[c];
    }
  });
}

}  // namespace

WindowRunner::WindowRunner(Job& job, const Inference& inference, const PatchModel& model,
                           const Windows& windows, const Box& region)
    : job_(job),
      inference_(inference),
      windows_(windows),
      model_(model.open(job)),
      inputs_(job, inference),
      lanes_(model_->lanes()) {
  for (size_t i = 0; i < inference.inputs.size(); ++i)
    inputs_.open(windows.input_of(windows.touching(region)));
  job.budget().claim(std::ssize(lanes_) * lay_out(lanes_.front()));
}

// Returns the bytes that a lane needs.
Index WindowRunner::lay_out(Lane& lane) const {
  Index bytes = 0;
  const auto next = [&](int channels, const Extent& extent) {
    std::byte* data = lane.memory.size() > 0 ? lane.memory.data() + bytes : nullptr;
    const View view = View::dense(data, DType::f32, channels, Box::of(extent));
    bytes += view.batch_stride;
    return view;
  };
  lane.inputs.clear();
  for (const ArrayPtr& input : inference_.inputs)
    lane.inputs.push_back(next(input->info().channels, windows_.window()));
  lane.out = next(windows_.result().channels, windows_.patch());
  if (inference_.options.tta) lane.flipped_out = next(lane.out.channels, windows_.patch());
  return bytes;
}

void WindowRunner::start() {
  inputs_.start();
  if (const auto cells = mask())
    tissue_.emplace(*cells, inference_.input().extent, Triple{}, Triple{1, 1, 1});
  model_->start();
  for (Lane& lane : lanes_) {
    lane.memory = job_.budget().allocate(lay_out(lane));
    lay_out(lane);
  }
}

void WindowRunner::run(const Box& numbers, const std::function<void(const View&)>& use) {
  std::vector<Point> waiting;
  const Grid all(numbers, {1, 1, 1});
  for (Index i = 0; i < all.size(); ++i) {
    if (!tissue_ || !tissue_->wanted_in(windows_.input_of(all[i])).empty())
      waiting.push_back(all.in_rows(i));
    if (waiting.size() < lanes_.size() && i + 1 < all.size()) continue;
    job_.parallel_for(std::ssize(waiting),
                      [&](Index k, int) { run_window(waiting[k], static_cast<int>(k)); });
    for (size_t k = 0; k < waiting.size(); ++k)
      use(lanes_[k].out.moved_to(windows_.output_origin(waiting[k])));
    waiting.clear();
  }
}

void WindowRunner::run_window(const Point& number, int lane) {
  const Lane& own = lanes_[lane];
  const Box box = windows_.input_of(Box::at(number, {1, 1, 1}));
  const Grid pieces(box, kReadPiece, box.origin());
  for (size_t input = 0; input < inputs_.size(); ++input) {
    const View patch = own.inputs[input].moved_to(box.origin());
    job_.parallel_for(pieces.size(),
                      [&](Index i, int) { inputs_[input].read(patch.crop(pieces[i])); });
  }
  model_->run(own.inputs, own.out, lane);
  for (int flip = 1; inference_.options.tta && flip < 1 << inference_.input().rank; ++flip) {
    std::vector<View> inputs = own.inputs;
    for (View& input : inputs) input = flipped(input, flip);
    model_->run(inputs, own.flipped_out, lane);
    add_to_mean(flipped(own.flipped_out, flip), own.out, flip);
  }
}

}  // namespace tilewise
