#include "stream/padded_reader.hpp"

#include "core/spill.hpp"

namespace tilewise {
namespace {

class PaddedReader final : public Reader {
 public:
  PaddedReader(std::unique_ptr<Reader> source, const Box& inside, Pixel outside)
      : source_(std::move(source)), inside_(inside), outside_(std::move(outside)) {}

  void start() override { source_->start(); }
  bool reads_by_rows() const override { return source_->reads_by_rows(); }
  bool fills_device(const Box& box) const override {
    return inside_.contains(box) && source_->fills_device(box);
  }
  void read(const View& out) override {
    if (!inside_.contains(out.box)) fill_pixels(out, outside_);
    if (const View part = out.crop(inside_); !part.box.empty()) source_->read(part);
  }

 private:
  std::unique_ptr<Reader> source_;
  Box inside_;
  Pixel outside_;
};

}  // namespace

std::unique_ptr<Reader> open_padded(const Array& array, Job& job, const Box& region,
                                    double outside) {
  const ArrayInfo& info = array.info();
  warn_of_no_data(job, info);
  const Box inside = intersect(region, info.box());
  return std::make_unique<PaddedReader>(
      open_any_order(array, job, inside.empty() ? Box::of({1, 1, 1}) : inside), inside,
      make_pixel(info.dtype, info.channels, {&outside, 1}));
}

}  // namespace tilewise
