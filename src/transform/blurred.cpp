#include "transform/blurred.hpp"

#include <numeric>

#include "backend/device.hpp"
#include "core/grid.hpp"
#include "core/job.hpp"
#include "core/lender.hpp"
#include "core/sink.hpp"
#include "transform/border.hpp"

namespace tilewise {
namespace {

std::vector<float> gaussian_weights(double sigma) {
  constexpr double kDeviationsKept = 4;
  const auto reach = static_cast<Index>(std::floor(kDeviationsKept * sigma + 0.5));
  if (reach == 0) return {1};
  std::vector<double> heights;
  for (Index i = -reach; i <= reach; ++i)
    heights.push_back(std::exp(-0.5 * static_cast<double>(i * i) / (sigma * sigma)));
  const double total = std::reduce(heights.begin(), heights.end());
  for (double& height : heights) height /= total;
  return {heights.begin(), heights.end()};
}

class BlurReader final : public Reader {
 public:
  BlurReader(Job& job, const Array& source, const Blur& filter, Border border, const Box& region)
      : job_(job),
        info_(source.info()),
        filter_(filter),
        surround_(Surround::of(info_, border)),
        source_(surround_.open(source, job, filter.source_box(region))),
        device_(open_device(job)),
        piece_(default_tile(info_)),
        source_bytes_(filter.source_box(Box::of(piece_)).volume() * info_.pixel_bytes()),
        workspace_bytes_(filter.workspace(piece_, info_.channels).bytes()),
        scratch_([this] {
          return Scratch{job_.budget().allocate(source_bytes_),
                         job_.budget().allocate(workspace_bytes_)};
        }) {
    job.budget().claim(job.threads() * (source_bytes_ + workspace_bytes_));
  }

  void start() override { source_->start(); }

  void read(const View& out) override {
    const Grid pieces(out.box, piece_, out.box.origin());
    job_.parallel_for(pieces.size(), [&](Index i, int) { fill(out.crop(pieces[i])); });
  }

  std::optional<Pixel> plain(const Box& box) override {
    return if_unchanged_by_filters(surround_.plain(*source_, filter_.source_box(box)), info_.dtype);
  }

 private:
  struct Scratch {
    Buffer source;
    Buffer workspace;
  };

  void fill(const View& out) {
    if (const std::optional<Pixel> pixel = plain(out.box)) return fill_pixels(out, *pixel);
    const auto scratch = scratch_.borrow();
    const View pixels = info_.view(scratch->source.data(), filter_.source_box(out.box));
    surround_.read(*source_, pixels);
    device_->blur(filter_, pixels, out, scratch->workspace.data());
    device_->synchronize();
  }

  Job& job_;
  const ArrayInfo& info_;
  const Blur& filter_;
  Surround surround_;
  std::unique_ptr<Reader> source_;
  std::unique_ptr<Device> device_;
  Extent piece_;
  Index source_bytes_;
  Index workspace_bytes_;
  Lender<Scratch> scratch_;
};

class Blurred final : public Array {
 public:
  Blurred(ArrayPtr source, Blur filter, Border border)
      : Array(source->info()),
        source_(std::move(source)),
        filter_(std::move(filter)),
        border_(border) {}

  std::unique_ptr<Reader> open(Job& job, const Access& access) const override {
    return std::make_unique<BlurReader>(job, *source_, filter_, border_, access.region);
  }

 private:
  ArrayPtr source_;
  Blur filter_;
  Border border_;
};

}  // namespace

ArrayPtr blurred(ArrayPtr source, const Triple& sigma, Border border) {
  Blur filter;
  for (const int a : kAxes) filter.weights[a] = gaussian_weights(sigma[a]);
  return std::make_shared<Blurred>(std::move(source), std::move(filter), border);
}

}  // namespace tilewise
