#include "transform/imputation.hpp"

#include "array/sink.hpp"
#include "pipeline/spill.hpp"
#include "platform/process_lock.hpp"
#include "transform/geometry/border.hpp"
#include "transform/lazy_array.hpp"
#include "transform/tile_buffer.hpp"

namespace tilewise {
namespace {

constexpr Index kFinderBytes = 256 * kKiB;

template <class Visit>
void for_each_float(const View& pixels, Visit visit) {
  for_each_row(pixels.box, [&](Index z, Index y) {
    for (Index x = pixels.box[kX].begin; x < pixels.box[kX].end; ++x) {
      float* pixel = pixels.at<float>(z, y, x);
      for (int c = 0; c < pixels.channels; ++c) visit(pixel[c], z, c);
    }
  });
}

class BlankingReader final : public Reader {
 public:
  BlankingReader(Job& job, const Array& mask, const Array& image, const Box& region)
      : mask_(open_any_order(mask, job, region)),
        image_(open_any_order(image, job, region)),
        finder_(job, image.info(), *image_),
        blank_(make_pixel(mask.info().dtype, mask.info().channels, mask.info().background)) {}

  void start() override {
    mask_->start();
    image_->start();
  }

  void read(const View& out) override {
    mask_->read(out);
    finder_.mark(out, {}, blank_);
  }

  bool reads_by_rows() const override { return mask_->reads_by_rows(); }
  bool fills_device() const override { return mask_->fills_device(); }

 private:
  std::unique_ptr<Reader> mask_;
  std::unique_ptr<Reader> image_;
  InvalidFinder finder_;
  Pixel blank_;
};

}  // namespace

InvalidFinder::InvalidFinder(Job& job, const ArrayInfo& info, Reader& source)
    : job_(job),
      info_(info),
      source_(source),
      device_(open_device_for(job, info.dtype)),
      piece_(shrink_to(default_tile(info), kFinderBytes / info.pixel_bytes())),
      buffers_([this] { return job_.budget().allocate(volume(piece_) * info_.pixel_bytes()); }) {
  job.budget().claim(job.threads() * volume(piece_) * info.pixel_bytes());
}

void InvalidFinder::read(const Box& box, const std::function<void(const View&)>& use) {
  const auto buffer = buffers_.acquire();
  const View pixels = info_.view(buffer->data(), box);
  source_.read(pixels);
  use(pixels);
}

void InvalidFinder::mark(const View& out, const Affine& back, const Pixel& marker) {
  const auto under = [&](int a, Index position) {
    const double centre =
        back.rows[a][a] * static_cast<double>(position) + back.rows[a][Affine::kShift];
    return std::clamp<Index>(static_cast<Index>(std::floor(centre + 0.5)), 0, info_.extent[a] - 1);
  };
  Extent cell{};
  for (const int a : kAxes)
    cell[a] = std::max<Index>(
                  static_cast<Index>(static_cast<double>(piece_[a] - 2) / back.rows[a][a]), 0) +
              1;
  const Validity validity(info_);
  const auto mark_part = [&](const View& image, const View& part) {
    with_type(info_.dtype, [&]<class T>(T) {
      const ValidValues<T> valid(validity, info_.channels);
      for_each_row(part.box, [&](Index z, Index y) {
        const T* row = image.row<T>(under(kZ, z), under(kY, y));
        for (Index x = part.box[kX].begin; x < part.box[kX].end; ++x) {
          if (!valid.all_valid(row + (under(kX, x) - image.box[kX].begin) * info_.channels))
            std::ranges::copy(marker, part.at(z, y, x));
        }
      });
    });
  };
  const Grid parts(out.box, cell, out.box.origin());
  job_.parallel_for(parts.size(), [&](Index i, int) {
    Box box;
    for (const int a : kAxes)
      box[a] = {under(a, parts[i][a].begin), under(a, parts[i][a].end - 1) + 1};
    read(box, [&](const View& image) {
      if (!cpu::may_hold_invalid(validity, image)) return;
      change_on_host(*device_, out.crop(parts[i]),
                     [&](const View& part) { mark_part(image, part); });
    });
  });
}

ImputingReader::ImputingReader(Job& job, const Array& array, const Box& region, double outside,
                               std::shared_ptr<ValidMeans> means)
    : job_(job),
      info_(array.info()),
      means_(std::move(means)),
      sums_(first_of_plane(info_.extent[kZ] - 1) + info_.channels),
      counts_(sums_.size()) {
  const Box opened = info_.may_hold_nan ? hull(region, info_.box()) : region;
  const WorkEstimate work = job.cost_estimator().measure_nested(
      [&] { source_ = open_with_border(array, job, opened, Border::constant, outside); });
  job.cost_estimator().add(
      work * (static_cast<double>(region.volume()) / static_cast<double>(opened.volume())));
  if (!info_.may_hold_nan) return;
  device_ = open_device(job);
  finder_.emplace(job, info_, *source_);
}

void ImputingReader::read(const View& out) {
  source_->read(out);
  if (!finder_ || !may_hold_invalid(*device_, Validity(info_), out)) return;
  has_seen_nan_ = true;
  const std::span<const float> fill = means();
  change_on_host(*device_, out, [&](const View& part) {
    for_each_float(part, [&](float& value, Index z, int c) {
      value = std::isnan(value) ? fill[first_of_plane(z) + c] : value;
    });
  });
}

std::optional<View> ImputingReader::peek(const Box& box) {
  const std::optional<View> pixels = source_->peek(box);
  return pixels && !cpu::may_hold_invalid(Validity(info_), *pixels) ? pixels : std::nullopt;
}

std::span<const float> ImputingReader::means() {
  {
    const ProcessLock lock;
    if (!means_->values.empty()) return means_->values;
  }
  job_.parallel_for(job_.threads(), [&](Index, int) { add_pieces(); });
  std::unique_lock own(mutex_);
  piece_added_.wait(
      own, [&] { return failure_ || pieces_added_ == Grid(info_.box(), finder_->piece()).size(); });
  if (failure_) std::rethrow_exception(failure_);
  std::vector<float> found(sums_.size());
  for (size_t c = 0; c < found.size(); ++c)
    found[c] = static_cast<float>(sums_[c] / std::max(counts_[c], 1.0));
  const ProcessLock lock;
  if (means_->values.empty()) means_->values = std::move(found);
  return means_->values;
}

void ImputingReader::add_pieces() try {
  const Grid pieces(info_.box(), finder_->piece());
  for (Index i = pieces_begun_++; i < pieces.size(); i = pieces_begun_++) {
    job_.check_cancelled();
    const Box box = pieces.clipped_cell(pieces.hilbert_order(i));
    const Index first = first_of_plane(box[kZ].begin);
    std::vector<double> sums(first_of_plane(box[kZ].size() - 1) + info_.channels);
    std::vector<double> counts(sums.size());
    finder_->read(box, [&](const View& pixels) {
      for_each_float(pixels, [&](float value, Index z, int c) {
        if (!std::isfinite(value)) return;
        sums[first_of_plane(z) - first + c] += value;
        ++counts[first_of_plane(z) - first + c];
      });
    });
    const std::lock_guard lock(mutex_);
    for (size_t k = 0; k < sums.size(); ++k) {
      sums_[first + k] += sums[k];
      counts_[first + k] += counts[k];
    }
    ++pieces_added_;
    piece_added_.notify_all();
  }
} catch (...) {
  const std::lock_guard lock(mutex_);
  failure_ = std::current_exception();
  piece_added_.notify_all();
  throw;
}

ArrayPtr imputed(ArrayPtr array) {
  ArrayInfo info = array->info();
  if (info.dtype != DType::f32 || !info.may_hold_nan || Validity(info).has_markers()) return array;
  info.may_hold_nan = false;
  info.no_data.reset();
  info.background.clear();
  const auto means = std::make_shared<ValidMeans>();
  return lazy_array(std::move(info), [array, means](Job& job, const Access& access) {
    return std::make_unique<ImputingReader>(job, *array, access.region, 0, means);
  });
}

ArrayPtr masked_where_invalid(ArrayPtr mask, const ArrayPtr& image) {
  if (Validity(image->info()).all_valid()) return mask;
  return lazy_array(mask->info(), [mask, image](Job& job, const Access& access) {
    return std::make_unique<BlankingReader>(job, *mask, *image, access.region);
  });
}

}  // namespace tilewise
