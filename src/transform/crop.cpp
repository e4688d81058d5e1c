#include "transform/crop.hpp"

#include "transform/border.hpp"

namespace tilewise {
namespace {

// Reads inside the source, in whatever order the source has.
class InnerReader final : public Reader {
 public:
  InnerReader(const Array& source, Job& job, Access access, const Point& origin) : origin_(origin) {
    access.region = access.region.shifted(origin);
    source_ = source.open(job, access);
  }

  void start() override { source_->start(); }
  std::vector<Box> strips() const override {
    std::vector<Box> strips = source_->strips();
    for (Box& strip : strips) strip = strip.shifted(origin_, -1);
    return strips;
  }
  void read(const View& out) override {
    source_->read(out.moved_to(out.box.shifted(origin_).origin()));
  }
  bool fills_device(const Box& box) const override {
    return source_->fills_device(box.shifted(origin_));
  }
  std::optional<View> peek(const Box& box) override {
    const std::optional<View> pixels = source_->peek(box.shifted(origin_));
    return pixels ? std::optional(pixels->moved_to(box.origin())) : std::nullopt;
  }
  std::optional<Pixel> plain(const Box& box) override {
    return source_->plain(box.shifted(origin_));
  }

 private:
  Point origin_;
  std::unique_ptr<Reader> source_;
};

class OverhangingReader final : public Reader {
 public:
  OverhangingReader(const Array& source, Job& job, const Box& region, const Point& origin,
                    Border border)
      : origin_(origin),
        surround_(Surround::of(source.info(), border)),
        source_(surround_.open(source, job, region.shifted(origin))) {}

  void start() override { source_->start(); }
  void read(const View& out) override {
    surround_.read(*source_, out.moved_to(out.box.shifted(origin_).origin()));
  }
  std::optional<Pixel> plain(const Box& box) override {
    return surround_.plain(*source_, box.shifted(origin_));
  }

 private:
  Point origin_;
  Surround surround_;
  std::unique_ptr<Reader> source_;
};

class Cropped final : public Array {
 public:
  Cropped(ArrayInfo info, ArrayPtr source, const Box& box, Border border)
      : Array(std::move(info)), source_(std::move(source)), box_(box), border_(border) {}

  Order order() const override { return is_inner() ? source_->order() : Order::any; }

  std::unique_ptr<Reader> open(Job& job, const Access& access) const override {
    if (is_inner()) return std::make_unique<InnerReader>(*source_, job, access, box_.origin());
    return std::make_unique<OverhangingReader>(*source_, job, access.region, box_.origin(),
                                               border_);
  }

 private:
  bool is_inner() const { return source_->info().box().contains(box_); }

  ArrayPtr source_;
  Box box_;
  Border border_;
};

}  // namespace

ArrayPtr crop(ArrayPtr source, const Box& box, Border border) {
  if (box == source->info().box()) return source;
  ArrayInfo info = source->info();
  info.extent = box.extent();
  info.placement = info.placement.behind(Affine::shifting(to_triple(box.origin())));
  check_limits(info, "the crop");
  return std::make_shared<Cropped>(std::move(info), std::move(source), box, border);
}

}  // namespace tilewise
