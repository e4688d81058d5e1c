#include "objects/objects.hpp"

#include "objects/holes.hpp"
#include "pipeline/transfer.hpp"
#include "transform/lazy_array.hpp"

namespace tilewise::objects {
namespace {

constexpr const char* kFieldsStage = "computing";

// A reader frees what it has claimed as it closes, apart from its tiles in the job's cache.
Index claimed_by_readers(Job& job) {
  return job.budget().min_bytes() - job.budget().reserved() - job.own_cache().capacity();
}

class LabelReader final : public Reader {
 public:
  LabelReader(std::shared_ptr<ObjectFinder> finder, bool runs_it)
      : finder_(std::move(finder)), runs_it_(runs_it) {}

  void start() override {
    if (runs_it_) finder_->run();
  }

  void read(const View& out) override {
    const Tiling& tiling = finder_->map().tiling();
    tiling.for_each_in(out.box, [&](Index tile) {
      const View part = out.crop(tiling[tile]);
      zero_pixels(part);
      finder_->map().for_each_run(part.box, [&](const Point& first, Index length, Index id) {
        std::fill_n(part.at<std::int32_t>(first[kZ], first[kY], first[kX]), length, as_class(id));
      });
    });
  }

  std::optional<Pixel> constant_value(const Box& box) override {
    if (!finder_->map().is_empty(box)) return std::nullopt;
    return Pixel(sizeof(std::int32_t));
  }

 private:
  std::shared_ptr<ObjectFinder> finder_;
  bool runs_it_;
};

}  // namespace

ObjectFinder::ObjectFinder(Job& job, SharedSpec spec, bool gathers)
    : job_(job),
      spec_(std::move(spec)),
      foreground_(std::make_shared<Foreground>(job, spec_->fields->info(), spec_->foreground)),
      map_(job, {spec_->info.extent, spec_->info.rank, spec_->tile_pixels}, spec_->rules) {
  const Array& fields = *spec_->fields;
  const Index claimed_before = claimed_by_readers(job);
  stages_.push_back(gathers
                        ? plan_gather(job, fields, foreground_->layout(), foreground_, kFieldsStage)
                        : plan_transfer(job, fields, foreground_, kFieldsStage));
  const Index freed_bytes = claimed_by_readers(job) - claimed_before;
  if (spec_->hole_values)
    stages_.push_back(plan_filling_holes(job, *foreground_, *spec_->hole_values));
  stages_.push_back(spec_->plan(job, *foreground_, map_, freed_bytes));
}

std::function<void()> ObjectFinder::plan_helping(Job& job, const ObjectSpec& spec) {
  return plan_gather(job, *spec.fields, Foreground::layout_of(spec.fields->info()), nullptr,
                     kFieldsStage);
}

void ObjectFinder::run() {
  map_.start();
  for (std::function<void()>& stage : stages_) std::exchange(stage, {})();
  map_.finish();
  job_.count(&Report::objects, map_.count());
}

ArrayPtr instance_labels(const SharedSpec& spec) {
  return lazy_array(spec->info, [spec](Job& job, const Access& /*access*/) {
    return std::make_unique<LabelReader>(std::make_shared<ObjectFinder>(job, spec, false), true);
  });
}

ArrayPtr instance_labels(const std::shared_ptr<ObjectFinder>& finder) {
  return lazy_array(finder->spec().info, [finder](Job& /*job*/, const Access& /*access*/) {
    return std::make_unique<LabelReader>(finder, false);
  });
}

}  // namespace tilewise::objects
