#include <numeric>

#include "array/sink.hpp"
#include "array/validity.hpp"
#include "backend/device.hpp"
#include "base/grid.hpp"
#include "pipeline/job.hpp"
#include "pipeline/spill.hpp"
#include "threads/object_pool.hpp"
#include "transform/colour/colour.hpp"
#include "transform/tile_buffer.hpp"

namespace tilewise {
namespace {

bool mixes_channels(const Recolour::Op& op) {
  using namespace colour;
  return std::holds_alternative<Mix>(op) || std::holds_alternative<Hue>(op) ||
         std::holds_alternative<Restain>(op) || std::holds_alternative<colour::ArgMax>(op);
}

template <class T>
void mark_invalid(const Validity& validity, std::span<const char> are_valid, const View& run) {
  const ValidValues<T> valid(validity, run.channels);
  T* pixel = reinterpret_cast<T*>(run.data);
  for (Index x = 0; x < run.width(); ++x, pixel += run.channels) {
    for (int c = 0; c < valid.colours(); ++c) {
      if (are_valid[x * run.channels + c] == 0) {
        pixel[c] = valid.marker();
      } else {
        valid.avoid_no_data(pixel, c);
      }
    }
  }
}

// Marks the results of colour operations on invalid values as invalid, and keeps those on valid
// values off the no-data value.
class ValidityPropagator {
 public:
  // The steps lead from `from` to `to`.
  ValidityPropagator(const ArrayInfo& from, const ArrayInfo& to, std::span<const Recolour> steps)
      : from_(from), to_(to), origins_(from.channels) {
    std::iota(origins_.begin(), origins_.end(), 0);
    bool only_selects = true;
    for (const Recolour& step : steps) {
      const auto* select = std::get_if<colour::Select>(&step.op);
      only_selects = only_selects && select != nullptr;
      if (mixes_channels(step.op)) std::ranges::fill(origins_, kWholePixel);
      if (select == nullptr) continue;
      const std::vector<int> before = std::exchange(origins_, {});
      for (const int channel : select->channels) origins_.push_back(before[channel]);
    }
    // An alpha that is kept goes on marking its pixels.
    if (only_selects || (to_.alpha != Alpha::none && !to_.no_data && !to_.by_nan) ||
        to_.all_valid())
      from_ = to_ = {};
  }

  // Whether `propagate` could change this result of these pixels.
  bool has_work(Device& device, const View& source, const View& out) const {
    return may_hold_invalid(device, from_, source) ||
           (to_.no_data && may_hold_invalid(device, to_, out));
  }

  // Works on host memory. `source` covers `out`.
  void propagate(const View& source, const View& out) const {
    constexpr Index kValuesAtOnce = 4096;
    const Grid runs(out.box, {1, 1, ceil_div(kValuesAtOnce, out.channels)}, out.box.origin());
    std::vector<char> are_valid(kValuesAtOnce + out.channels);
    for (Index i = 0; i < runs.size(); ++i) {
      const View run = out.crop(runs[i]);
      with_type(source.dtype, [&]<class T>(T) {
        const ValidValues<T> valid(from_, source.channels);
        const T* pixel = reinterpret_cast<const T*>(source.crop(run.box).data);
        for (Index x = 0; x < run.width(); ++x, pixel += source.channels) {
          for (int c = 0; c < out.channels; ++c)
            are_valid[x * out.channels + c] = origins_[c] == kWholePixel
                                                  ? valid.all_valid(pixel)
                                                  : valid.is_valid(pixel, origins_[c]);
        }
      });
      with_type(out.dtype, [&]<class T>(T) { mark_invalid<T>(to_, are_valid, run); });
    }
  }

 private:
  static constexpr int kWholePixel = -1;

  Validity from_;
  Validity to_;
  std::vector<int> origins_;  // The source channel of each channel of the result.
};

class Recoloured final : public Array {
 public:
  Recoloured(ArrayInfo info, ArrayPtr from, std::vector<Recolour> all, std::vector<OpEstimator> ops,
             bool in_float64)
      : Array(std::move(info)),
        source(std::move(from)),
        steps(std::move(all)),
        estimators(std::move(ops)),
        is_exact(in_float64) {}

  std::unique_ptr<Reader> open(Job& job, const Access& access) const override;

  const ArrayPtr source;
  const std::vector<Recolour> steps;  // Each gets its operation from its estimator.
  const std::vector<OpEstimator> estimators;
  const bool is_exact;  // It has one step, for `cpu::recolour_exactly`.
};

class RecolourReader final : public Reader {
 public:
  RecolourReader(Job& job, const Recoloured& array, const Box& region)
      : job_(job),
        from_(array.source->info()),
        to_(array.info()),
        steps_(array.steps),
        source_(open_any_order(*array.source, job, region)),
        device_(array.is_exact ? open_device(job, "cpu") : open_device(job)),
        is_exact_(array.is_exact),
        buffer_claim_(claim_buffers()),
        buffers_([this] { return job_.budget().allocate(piece_pixels() * from_.pixel_bytes()); }) {
    const int channels = std::ranges::max(steps_, {}, &Recolour::channels).channels;

    job.budget().reserve(job.threads() * std::max(channels, from_.channels) *
                         kRecolourBytesPerChannel);
    job.cost_estimator().add(WorkEstimate::of(
        WorkKind::recolour, static_cast<double>(steps_.size()) * from_.values_in(region)));
    for (const OpEstimator& estimator : array.estimators) fits_.push_back(estimator(job));
  }

  void start() override {
    for (size_t i = 0; i < steps_.size(); ++i) steps_[i].op = fits_[i]();
    fits_.clear();
    propagator_.emplace(from_, to_, steps_);
    source_->start();
  }

  bool reads_by_rows() const override { return source_->reads_by_rows(); }
  bool fills_device() const override { return device_->memory_space() == MemorySpace::device; }

  void read(const View& out) override {
    const Grid pieces(out.box, shrink_to(out.box.extent(), piece_pixels()), out.box.origin());
    job_.parallel_for(pieces.size(), [&](Index i, int) { fill(out.crop(pieces[i])); });
  }

  std::optional<Pixel> constant_value(const Box& box) override {
    const bool noisy = std::ranges::any_of(steps_, [](const Recolour& step) {
      return std::holds_alternative<colour::Noise>(step.op);
    });
    std::optional<Pixel> pixel = noisy ? std::nullopt : source_->constant_value(box);
    if (!pixel) return std::nullopt;
    const Box one = Box::of({1, 1, 1});
    Pixel result(to_.pixel_bytes());
    recolour(from_.view(pixel->data(), one), to_.view(result.data(), one), nullptr);
    return result;
  }

 private:
  const Claim& claim_buffers() const {
    const Index least = volume(default_tile(from_)) * from_.pixel_bytes();
    const Index most = fills_device() ? std::min(device_->piece_bytes(),
                                                 from_.box().volume() * from_.pixel_bytes())
                                      : 0;
    return job_.budget().claim(job_.threads() * least, job_.threads() * most);
  }
  Index piece_pixels() const {
    return buffer_claim_.granted / job_.threads() / from_.pixel_bytes();
  }

  void fill(const View& out) {
    if (const std::optional<Pixel> pixel = constant_value(out.box))
      return device_->fill(out, *pixel);
    if (const std::optional<View> pixels = source_->peek(out.box))
      return recolour(*pixels, out, nullptr);
    const auto buffer = buffers_.acquire();
    recolour(TileBuffer(*device_, from_.view(buffer->data(), out.box), *source_).pixels(), out,
             buffer->data());
  }

  // `room` is for a copy of pixels that are on a GPU.
  void recolour(const View& pixels, const View& out, std::byte* room) {
    const TraceSpan span = job_.span(Stage::transform, "recolour");
    is_exact_ ? cpu::recolour_exactly(steps_.front(), pixels, out)
              : device_->recolour(steps_, pixels, out);
    if (!propagator_->has_work(*device_, pixels, out)) return;
    const View source = on_host(*device_, pixels, room);
    change_on_host(*device_, out, [&](const View& part) { propagator_->propagate(source, part); });
  }

  Job& job_;
  const ArrayInfo& from_;
  const ArrayInfo& to_;
  std::vector<Recolour> steps_;
  std::vector<std::function<Recolour::Op()>> fits_;
  std::unique_ptr<Reader> source_;
  std::unique_ptr<Device> device_;
  bool is_exact_;
  std::optional<ValidityPropagator> propagator_;
  const Claim& buffer_claim_;
  ObjectPool<Buffer> buffers_;
};

std::unique_ptr<Reader> Recoloured::open(Job& job, const Access& access) const {
  return std::make_unique<RecolourReader>(job, *this, access.region);
}

// Steps on int32 are not fused, as the floats between them would lose digits. Nor are steps after
// one that dropped the alpha channel, which must no longer mask pixels.
const Recoloured* fusable(const Array& source) {
  const auto* earlier = dynamic_cast<const Recoloured*>(&source);
  if (earlier == nullptr || earlier->is_exact || source.info().dtype == DType::i32) return nullptr;
  return (earlier->source->info().alpha == Alpha::none) == (source.info().alpha == Alpha::none)
             ? earlier
             : nullptr;
}

OpEstimator known(const Recolour::Op& op) {
  return [op](Job&) { return [op] { return op; }; };
}

ArrayPtr with_step(const ArrayPtr& source, OpEstimator op, int colours, ArrayInfo info,
                   bool is_exact) {
  const ArrayInfo& from = source->info();
  is_exact = is_exact || !is_kernel_type(from.dtype) || !is_kernel_type(info.dtype);
  const Recoloured* earlier = is_exact ? nullptr : fusable(*source);
  std::vector<Recolour> steps = earlier != nullptr ? earlier->steps : std::vector<Recolour>{};
  std::vector<OpEstimator> estimators =
      earlier != nullptr ? earlier->estimators : std::vector<OpEstimator>{};
  if (!is_exact && colours > 0 && from.alpha == Alpha::mask && info.alpha == Alpha::none) {
    std::vector<int> visible(from.colour_channels());
    std::iota(visible.begin(), visible.end(), 0);
    steps.push_back({.colours = 0, .channels = from.colour_channels(), .dtype = from.dtype});
    estimators.push_back(known(colour::Select{std::move(visible)}));
  }
  steps.push_back({.colours = colours, .channels = info.channels, .dtype = info.dtype});
  estimators.push_back(std::move(op));
  return std::make_shared<Recoloured>(std::move(info),
                                      earlier != nullptr ? earlier->source : source,
                                      std::move(steps), std::move(estimators), is_exact);
}

}  // namespace

ArrayPtr recoloured(const ArrayPtr& source, OpEstimator op, int colours, ArrayInfo info) {
  return with_step(source, std::move(op), colours, std::move(info), false);
}

ArrayPtr recoloured(const ArrayPtr& source, const Recolour::Op& op, int colours, ArrayInfo info) {
  const bool converts = colours == 0 && std::holds_alternative<colour::Rescale>(op);
  const bool outgrows_floats =
      source->info().dtype == DType::i32 && std::holds_alternative<colour::Threshold>(op);
  const bool is_exact = converts || outgrows_floats || std::holds_alternative<colour::Compare>(op);
  return with_step(source, known(op), colours, std::move(info), is_exact);
}

}  // namespace tilewise
