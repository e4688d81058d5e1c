#include "api/objects.hpp"

#include "objects/measure/measurer.hpp"
#include "objects/measure/object_outlines.hpp"
#include "objects/methods/methods.hpp"
#include "transform/geometry/geometry.hpp"

namespace tilewise {
namespace {

// Returns the image whose channels are measured, on the labels' pixel grid, or null.
ArrayPtr intensities_for(const Image::State& point) {
  if (!point.input || point.input->info().labels) return nullptr;
  const ArrayInfo& labels = point.lazy.info();
  const ArrayInfo& input = point.input->info();
  const std::optional<Affine> from_source = input.position.to_source().inverse();
  if (input.rank != labels.rank || !from_source || !input.position.bends_like(labels.position))
    throw UsageError(
        "the labels were sliced or bent, and no longer lie on the image that they were made from")
        .with_hint("do that before finding them");
  const Affine back =
      rounded_over(from_source->compose(labels.position.to_source()), labels.extent);
  if (back == Affine{} && input.extent == labels.extent) return point.input->array();
  return matched(*point.input, labels, back).array();
}

double ring_in_pixels(const std::string& ring, const ArrayInfo& labels) {
  constexpr double kWidestRing = 256;
  if (ring.empty()) return 0;
  return with_error_context(option("ring", ring), [&] {
    const bool has_unit = ring.find_first_not_of("0123456789.") != std::string::npos;
    const double pixels =
        objects::in_pixels(has_unit ? Step::Value(ring) : parse_number<double>(ring), 1, labels);
    if (pixels < 1 || pixels > kWidestRing)
      throw UsageError("give 1 to {} pixels, not {}", kWidestRing, pixels);
    return pixels;
  });
}

class Measuring {
 public:
  Measuring(Job& job, std::shared_ptr<objects::ObjectFinder> finder,
            objects::MeasureRequest request, const ObjectOutputs& outputs)
      : finder_(std::move(finder)),
        measurer_(job, *finder_, std::move(request)),
        columns_(outputs.columns) {
    const objects::Columns& columns = measurer_.columns();
    job.budget().reserve(2 * TextWriter::kBufferBytes);
    if (outputs.table != nullptr) table_.emplace(*outputs.table, columns);
    if (outputs.outlines != nullptr)
      outlines_.emplace(job, finder_->map(), measurer_.request().labels, columns, *outputs.outlines,
                        measurer_.request().time);
  }

  void run() {
    if (columns_ != nullptr) start_table(measurer_.columns(), *columns_);
    if (outlines_) outlines_->start();
    measurer_.run([&](const objects::Row& row) {
      if (table_) table_->add(row);
      if (outlines_) outlines_->add(row);
      if (columns_ != nullptr) add_row(row, *columns_);
    });
    if (table_) table_->finish();
    if (outlines_) outlines_->finish();
  }

 private:
  std::shared_ptr<objects::ObjectFinder> finder_;
  objects::Measurer measurer_;
  Table* columns_;
  std::optional<objects::CsvTable> table_;
  std::optional<objects::ObjectOutlines> outlines_;
};

}  // namespace

Image Image::objects(const Step& method) const {
  return for_each_time({*this}, [method](std::span<const Image> given) {
    const State& fields = given.front().state();
    const objects::SharedSpec spec =
        objects::apply_method(method, fields.lazy, fields.network.get());
    State result =
        fields.with_values(LazyImage(objects::instance_labels(spec)), "objects " + to_text(method))
            .state();
    result.objects = spec;
    return image_of(std::move(result));
  });
}

Image Image::with_intensity(const Image& image) const {
  return for_each_time({*this, image}, [](std::span<const Image> given) {
    State result = given.front().state();
    const State& other = given.back().state();
    const ArrayInfo& own = result.lazy.info();
    result.input = with_error_context(option("intensity"), [&] {
      check_axes(other.lazy.info());
      const LazyImage values =
          other.lazy.with_edited_info([](ArrayInfo& info) { info.labels = false; });
      return matched(values, own, matching(own, values.info()));
    });
    result.lazy = result.lazy.with_edited_info([&](ArrayInfo& info) {
      std::ranges::copy(other.lazy.info().sources, std::back_inserter(info.sources));
    });
    std::ranges::copy(other.warnings, std::back_inserter(result.warnings));
    if (!result.fingerprint.empty())
      result.fingerprint.push_back("intensity " + join(other.fingerprint, " "));
    return image_of(std::move(result));
  });
}

Table Image::table(const std::string& ring, const Resources& resources) const {
  Table table;
  const TimePlanner plan = [&](Job& job, const LazyImage& /*point*/, Index time) {
    const Image point = at_time(time);
    const auto finder =
        std::make_shared<objects::ObjectFinder>(job, objects_in(point.state()), false);
    return in_sequence({[finder] { finder->run(); },
                        plan_measuring(job, finder, state_->lazy.info(), point.state(), time,
                                       {.columns = &table, .ring = ring})});
  };
  table.report = state_->run(resources, plan, ProcessGroup::self());
  return table;
}

objects::SharedSpec objects_in(const Image::State& point) {
  if (point.objects) return point.objects;
  const LazyImage labels = point.lazy.with_fill({}, true);
  const ArrayInfo& info = labels.info();
  if (info.colour_channels() > 1 || info.rank == 0) {
    throw UsageError(option("table"), "the result is no image of objects' labels")
        .with_hint("find them with {}", option("objects", "components"));
  }
  return objects::apply_method({"labels"}, labels, nullptr);
}

JobBody plan_measuring(Job& job, const std::shared_ptr<objects::ObjectFinder>& finder,
                       const ArrayInfo& series, const Image::State& point, Index time,
                       const ObjectOutputs& outputs) {
  objects::MeasureRequest request = {
      series, outputs.class_names.empty() ? finder->spec().class_names : outputs.class_names,
      intensities_for(point), ring_in_pixels(outputs.ring, series), time};
  return [measuring = std::make_shared<Measuring>(job, finder, std::move(request), outputs)] {
    measuring->run();
  };
}

void start_table(const objects::Columns& columns, Table& table) {
  table.names = columns.names;
  table.unit = columns.unit;
  table.columns.resize(columns.names.size());
}

void add_row(const objects::Row& row, Table& table) {
  table.ids.push_back(row.id);
  table.classes.push_back(row.label);
  if (!row.class_name.empty()) table.class_names.try_emplace(row.label, row.class_name);
  for (size_t i = 0; i < row.values.size(); ++i) table.columns[i].push_back(row.values[i]);
}

}  // namespace tilewise
