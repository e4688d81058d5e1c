#include <nanobind/ndarray.h>
#include <nanobind/stl/array.h>
#include <nanobind/stl/tuple.h>

#include "api/plan/dry_run.hpp"
#include "api/plan/estimate.hpp"
#include "base/error.hpp"
#include "base/units.hpp"
#include "binding.hpp"
#include "commands/commands.hpp"
#include "io/report/reports.hpp"
#include "pipeline/tile_iterator.hpp"
#include "pipeline/transfer.hpp"
#include "transform/colour/colour.hpp"
#include "transform/colour/stain.hpp"
#include "transform/concat_channels.hpp"
#include "transform/geometry/geometry.hpp"
#include "transform/statistics/tissue.hpp"
#include "transform/steps/arguments.hpp"

namespace tilewise::python {
namespace {

using enum Option::Topic;
using Input = nb::ndarray<nb::ro>;
using Destination = nb::ndarray<>;

template <class Tensor>
Pixels pixels_of(const Tensor& tensor) {
  for (size_t number = 0; number < std::size(kPixelTypeNames); ++number) {
    const auto dtype = static_cast<DType>(number);
    const bool is_on_gpu = tensor.device_type() == nb::device::cuda::value;
    if (tensor.dtype() != dlpack_type(dtype) || (is_on_gpu && !is_kernel_type(dtype))) continue;
    Pixels pixels{const_cast<void*>(tensor.data()), dtype};
    for (size_t i = 0; i < tensor.ndim(); ++i) {
      pixels.shape.push_back(static_cast<Index>(tensor.shape(i)));
      pixels.strides.push_back(tensor.stride(i) * size_of(dtype));
    }
    if (is_on_gpu) pixels.device = text("cuda:{}", tensor.device_id());
    return pixels;
  }
  throw nb::type_error(
      "its dtype is not supported; convert it to uint8, uint16, int16, int32 or float32");
}

// Returns a tensor's address, type, shape and strides.
auto layout_of(const Input& tensor) {
  const Pixels pixels = pixels_of(tensor);
  return std::tuple(reinterpret_cast<std::uintptr_t>(pixels.data),
                    std::string(name_of(pixels.dtype)), pixels.shape, pixels.strides);
}

Image wrap(const Input& tensor, const Options& options) {
  try {
    return Image::wrap(pixels_of(tensor), settings_of(options, {input}).open,
                       std::make_shared<Input>(tensor));
  } catch (const Error& error) {
    throw UsageError(error.parts());  // No file is at fault.
  }
}

Image open(const nb::bytes& path, const Options& options) {
  const OpenOptions how = settings_of(options, {input}).open;
  const std::string name = to_string(path);
  const nb::gil_scoped_release released;
  return Image::open(name, how);
}

void read(const Image& image, const Destination& out, const Options& resources) {
  const Pixels pixels = pixels_of(out);
  warn(interruptibly(resources_of(resources, true), [&](const Resources& given) {
         return image.read(pixels, given);
       }).warnings);
}

std::vector<Index> save(const Image& image, const nb::bytes& path, const Options& options,
                        const Options& resources) {
  const SaveOptions how = settings_of(options, {output, restart}).save;
  const Report report = interruptibly(
      resources_of(resources, true),
      [&, name = to_string(path)](const Resources& given) { return image.save(name, how, given); });
  warn(report.warnings);
  return {report.memory,        report.threads,       report.tiles_decoded, report.tiles_encoded,
          report.tiles_resumed, report.scratch_bytes, report.strips,        report.objects};
}

std::string plan(const Image& image, const nb::bytes& path, const Options& options,
                 const Options& resources) {
  const Settings settings = settings_of(options, {output, restart, plot});
  return interruptibly(resources_of(resources),
                       [&, name = to_string(path)](const Resources& given) {
                         calibrate_once(given);
                         DryRun dry_run(image, name, settings.save, given);
                         const Estimate estimate = dry_run.estimate();
                         if (!settings.plot.empty()) dry_run.plot(settings.plot, estimate);
                         return json_of(estimate);
                       });
}

Index tune(const std::optional<Image>& image, const Options& resources) {
  return interruptibly(resources_of(resources),
                       [&](const Resources& given) { return tune_machine(image, given); });
}

nb::bytes preview(const Image& image, double seconds) {
  const Array& array = *image.state().array();
  const File file = File::in_memory("the thumbnail");
  const JobPlanner plan = [&](Job& job) {
    auto discard = std::make_unique<NullSink>(default_tile(array.info()));
    return plan_transfer(job, array, with_preview(std::move(discard), job, array.info(), file), "");
  };
  Signals signals(seconds);
  signals.during([&] { run_job({.cancelled = signals.poller()}, plan); });
  std::vector<std::byte> bytes(file.size());
  file.read(0, bytes);
  return nb::bytes(bytes.data(), bytes.size());
}

class Tiles {
 public:
  Tiles(Image image, const std::vector<double>& size, const Options& options)
      : image_(std::move(image)) {
    const LazyImage& lazy_image = image_.state().lazy;
    array_ = without_mask(lazy_image.array());
    const Step step{"crop", {{"size", size}}};  // A crop's size has the same rules.
    find_step(step.name).parameter("size").check(size);
    const Extent tile = StepArguments(step, lazy_image, lazy_image).whole_per_axis("size", 1);
    Resources resources = resources_of(options);
    resources.cancelled = signals_.poller();
    const JobPlanner plan = [&](Job& job) {
      const auto walk = std::make_shared<TileIterator>(job, *array_, tile);
      walk_ = walk.get();
      return [walk] { walk->start(); };
    };
    signals_.during([&] {
      planned_.emplace(resources, ResourceGrant::Lifetime::long_lived,
                       image_.state().planner(plan));
      planned_->work();
    });
  }

  // The beginning and the end along z, y and x.
  std::optional<std::array<Point, 2>> next() {
    const std::optional<Box> box = signals_.during([&] { return walk_->next(); });
    const std::vector<std::string> warnings = planned_->job().report().warnings;
    warn({warnings.begin() + std::exchange(warned_, std::ssize(warnings)), warnings.end()});
    if (!box) return std::nullopt;
    box_ = *box;
    return {{box_.origin(), box_.shifted(box_.extent()).origin()}};
  }

  void read(const nb::ndarray<nb::c_contig, nb::device::cpu>& out) {
    const View view = array_->info().view(out.data(), box_);
    ensure(static_cast<Index>(out.nbytes()) == view.batch_stride, "a tile's array has its size");
    signals_.during([&] { walk_->read(view); });
  }

 private:
  Image image_;
  ArrayPtr array_;
  Signals signals_;
  std::optional<PlannedJob> planned_;
  TileIterator* walk_ = nullptr;  // The job's work owns it.
  Box box_;
  Index warned_ = 0;
};

void bind_properties(nb::class_<Image>& type) {
  type.def_prop_ro("shape", &Image::shape)
      .def_prop_ro("axes", &Image::axes)
      .def_prop_ro("dtype", [](const Image& image) { return std::string(name_of(image.dtype())); })
      .def_prop_ro("mpp", &Image::mpp)
      .def_prop_ro("info", &Image::info)
      .def_prop_ro("channel_names", &Image::channel_names)
      .def_prop_ro("storage",
                   [](const Image& image) {
                     const auto [format, codec, tile, series, time_points] = image.storage();
                     return nb::make_tuple(format, codec, tile, series, time_points);
                   })
      .def_prop_ro("levels", [](const Image& image) {
        std::vector<std::pair<std::vector<Index>, double>> levels;
        for (const Image::Level& level : image.levels())
          levels.emplace_back(level.shape, level.downsample);
        return levels;
      });
}

void bind_operations(nb::class_<Image>& type) {
  type.def("apply",
           [](const Image& image, const PlainStep& step) { return image.apply(to_step(step)); })
      .def("transform",
           [](const Image& image, const Options& options) {
             return image.transform(settings_of(options, {geometry}).geometry);
           })
      .def(
          "pick",
          [](const Image& image, Point first, Point step, Extent count,
             std::optional<int> dropped) {
            return derived(
                image,
                [=](const LazyImage& lazy_image) {
                  return strided_slice(lazy_image, first, step, count, dropped);
                },
                text("slice {} {} {} {}", join(first), join(step), join(count),
                     dropped.value_or(-1)));
          },
          nb::arg("first"), nb::arg("step"), nb::arg("count"), nb::arg("dropped").none())
      .def("channel",
           [](const Image& image, int index) {
             return derived(
                 image,
                 [=](const LazyImage& lazy_image) {
                   return LazyImage(select_channels(lazy_image.array(), {index}, false));
                 },
                 text("channel {}", index), &Image::State::with_values);
           })
      .def("at_time", &Image::at_time)
      .def("time_points", time_points_of)
      .def("compare",
           [](const Image& image, double value, bool below, bool equal, bool above) {
             const colour::Compare how = {value, below, equal, above};
             return derived(
                 image,
                 [how](const LazyImage& lazy_image) {
                   return LazyImage(compared(lazy_image.array(), how));
                 },
                 text("compare {} {}{}{}", exact_text(value), below ? "<" : "", equal ? "=" : "",
                      above ? ">" : ""),
                 &Image::State::with_values);
           })
      .def("tissue",
           [](const Image& image, double threshold) {
             find_step("skip_glass").parameter("threshold").check(threshold);
             return derived(
                 image,
                 [=](const LazyImage& lazy_image) {
                   return LazyImage(tissue_mask(lazy_image, threshold));
                 },
                 "tissue " + exact_text(threshold));
           })
      .def("fit_stain", [](const Image& image, bool macenko, const Options& resources) {
        return interruptibly(resources_of(resources), [&](const Resources& given) {
          return fit_staining(image.state().lazy,
                              macenko ? StainMethod::macenko : StainMethod::reinhard, given);
        });
      });
}

}  // namespace

void bind_image(nb::module_& module) {
  nb::class_<Image> image(module, "Image");
  bind_properties(image);
  bind_operations(image);
  bind_objects(image);
  image.def("read", read, nb::arg("out").noconvert(), nb::arg("resources"))
      .def("save", save)
      .def("plan", plan)
      .def("preview", preview);
  module.def("open", open)
      .def("parse_lengths", [](const std::string& given) { return parse_lengths(given); })
      .def("layout_of", layout_of)
      .def("wrap", wrap, nb::arg("array").noconvert(), nb::arg("options"));
  module.def("tune", tune, nb::arg("image").none(), nb::arg("resources"));
  module.attr("tissue_threshold") = kDefaultTissueThreshold;

  nb::class_<Tiles>(module, "Tiles")
      .def(nb::init<Image, const std::vector<double>&, const Options&>())
      .def("next", &Tiles::next)
      .def("read", &Tiles::read, nb::arg("out").noconvert());

  module.def("join_channels", [](const std::vector<Image>& images) {
    return image_of(concat_channels(lazy_images_of(images)));
  });
  nb::class_<Model>(module, "Model")
      .def("__init__",
           [](Model* self, const nb::bytes& path) {
             const std::string name = to_string(path);
             const nb::gil_scoped_release released;
             new (self) Model(Model::load(name));
           })
      .def_prop_ro("info", &Model::info)
      .def("detect", detect_boxes)
      .def("infer", [](const Model& model, const Image& given, const Options& options,
                       const std::map<std::string, Image>& others) {
        const Settings settings =
            settings_of(options, {network, tissue, geometry, Option::Topic::objects});
        const nb::gil_scoped_release released;
        return model.infer(given, settings.infer, settings.geometry, {}, others);
      });
}

}  // namespace tilewise::python
