#include "transform/recoloured.hpp"

#include "backend/device.hpp"
#include "core/grid.hpp"
#include "core/job.hpp"
#include "core/lender.hpp"
#include "core/sink.hpp"
#include "core/spill.hpp"
#include "transform/handover.hpp"

namespace tilewise {
namespace {

class Recoloured final : public Array {
 public:
  Recoloured(ArrayInfo info, ArrayPtr from, std::vector<Recolour> all, std::vector<Fitting> ops)
      : Array(std::move(info)),
        source(std::move(from)),
        steps(std::move(all)),
        fittings(std::move(ops)) {}

  std::unique_ptr<Reader> open(Job& job, const Access& access) const override;

  const ArrayPtr source;
  const std::vector<Recolour> steps;  // Each gets its operation from its fitting.
  const std::vector<Fitting> fittings;
};

class RecolourReader final : public Reader {
 public:
  RecolourReader(Job& job, const Recoloured& array, const Box& region)
      : job_(job),
        from_(array.source->info()),
        to_(array.info()),
        steps_(array.steps),
        source_(open_any_order(*array.source, job, region)),
        device_(open_device(job)),
        piece_pixels_(volume(default_tile(from_))),
        buffers_([this] { return job_.budget().allocate(piece_pixels_ * from_.pixel_bytes()); }) {
    const int channels = std::ranges::max(steps_, {}, &Recolour::channels).channels;
    job.budget().claim(job.threads() * piece_pixels_ * from_.pixel_bytes());
    job.budget().reserve(job.threads() * std::max(channels, from_.channels) *
                         kRecolourBytesPerChannel);
    job.forecast().add(
        Effort::of(Rate::recolour, static_cast<double>(steps_.size()) * from_.values_in(region)));
    for (const Fitting& fitting : array.fittings) fits_.push_back(fitting(job));
  }

  void start() override {
    for (size_t i = 0; i < steps_.size(); ++i) steps_[i].op = fits_[i]();
    fits_.clear();
    source_->start();
  }

  bool reads_by_rows() const override { return source_->reads_by_rows(); }
  bool fills_device() const override { return device_->place() == Place::device; }

  void read(const View& out) override {
    const Grid pieces(out.box, shrink_to(out.box.extent(), piece_pixels_), out.box.origin());
    job_.parallel_for(pieces.size(), [&](Index i, int) { fill(out.crop(pieces[i])); });
  }

  std::optional<Pixel> plain(const Box& box) override {
    const bool noisy = std::ranges::any_of(steps_, [](const Recolour& step) {
      return std::holds_alternative<colour::Noise>(step.op);
    });
    std::optional<Pixel> pixel = noisy ? std::nullopt : source_->plain(box);
    if (!pixel) return std::nullopt;
    const Box one = Box::of({1, 1, 1});
    Pixel result(to_.pixel_bytes());
    recolour(from_.view(pixel->data(), one), to_.view(result.data(), one));
    return result;
  }

 private:
  void fill(const View& out) {
    if (const std::optional<Pixel> pixel = plain(out.box)) return device_->fill(out, *pixel);
    if (const std::optional<View> pixels = source_->peek(out.box)) return recolour(*pixels, out);
    const auto buffer = buffers_.borrow();
    recolour(Handover(*device_, from_.view(buffer->data(), out.box), *source_).pixels(), out);
  }

  void recolour(const View& pixels, const View& out) {
    const Span span = job_.span(Stage::transform, "recolour");
    device_->recolour(steps_, pixels, out);
  }

  Job& job_;
  const ArrayInfo& from_;
  const ArrayInfo& to_;
  std::vector<Recolour> steps_;
  std::vector<std::function<Recolour::Op()>> fits_;
  std::unique_ptr<Reader> source_;
  std::unique_ptr<Device> device_;
  Index piece_pixels_;
  Lender<Buffer> buffers_;
};

std::unique_ptr<Reader> Recoloured::open(Job& job, const Access& access) const {
  if (!info().no_data) warn_of_no_data(job, source->info());
  return std::make_unique<RecolourReader>(job, *this, access.region);
}

ArrayPtr with_step(const ArrayPtr& source, Fitting op, int colours, ArrayInfo info) {
  // Steps on int32 stay apart, as the floats between fused steps would lose its digits.
  const auto* earlier =
      source->info().dtype == DType::i32 ? nullptr : dynamic_cast<const Recoloured*>(source.get());
  std::vector<Recolour> steps = earlier != nullptr ? earlier->steps : std::vector<Recolour>{};
  std::vector<Fitting> fittings = earlier != nullptr ? earlier->fittings : std::vector<Fitting>{};
  steps.push_back({.colours = colours, .channels = info.channels, .dtype = info.dtype});
  fittings.push_back(std::move(op));
  return std::make_shared<Recoloured>(std::move(info),
                                      earlier != nullptr ? earlier->source : source,
                                      std::move(steps), std::move(fittings));
}

}  // namespace

ArrayPtr recoloured(const ArrayPtr& source, Fitting op, int colours, ArrayInfo info) {
  info.no_data.reset();
  return with_step(source, std::move(op), colours, std::move(info));
}

ArrayPtr recoloured(const ArrayPtr& source, const Recolour::Op& op, int colours, ArrayInfo info) {
  const Fitting known = [op](Job&) { return [op] { return op; }; };
  if (!std::holds_alternative<colour::Select>(op)) info.no_data.reset();
  return with_step(source, known, colours, std::move(info));
}

}  // namespace tilewise
