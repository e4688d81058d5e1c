#include <nanobind/ndarray.h>
#include <nanobind/stl/array.h>
#include <nanobind/stl/set.h>
#include <nanobind/stl/tuple.h>

#include "binding.hpp"
#include "model/onnx/read.hpp"
#include "train/data/data_set.hpp"
#include "train/execution/tape.hpp"
#include "transform/colour/normalize.hpp"
#include "transform/imputation.hpp"

namespace tilewise::python {
namespace {

using Weights = nb::ndarray<const float, nb::c_contig, nb::device::cpu>;
using Sums = nb::ndarray<float, nb::c_contig, nb::device::cpu>;
// Samples, channels, z, y and x.
using Tensors = nb::ndarray<float, nb::ndim<5>, nb::device::cpu>;
using Plane = nb::ndarray<std::uint8_t, nb::ndim<2>, nb::c_contig, nb::device::cpu>;

std::vector<StridedPixels> samples_of(const Tensors& tensors) {
  const auto side = [&](size_t i) { return static_cast<Index>(tensors.shape(i)); };
  const auto stride = [&](size_t i) { return tensors.stride(i) * Index{sizeof(float)}; };
  std::vector<StridedPixels> samples;
  for (Index n = 0; n < side(0); ++n) {
    View view = View::dense(tensors.data() + n * tensors.stride(0), DType::f32,
                            static_cast<int>(side(1)), Box::of({side(2), side(3), side(4)}));
    view.stride = {stride(2), stride(3), stride(4)};
    samples.emplace_back(view, stride(1));
  }
  return samples;
}

// A traced module, whose parameters are inputs of the file.
struct Network {
  Tape record(const std::vector<Image>& images, const std::map<std::string, Weights>& parameters,
              std::set<std::string> traced, std::uint64_t seed, const std::optional<Plane>& mask,
              Index cell) const {
    ModelFile own = model;
    own.inputs.resize(1);
    for (const auto& [name, values] : parameters) {
      own.parameters[name] =
          Constant::of_floats({values.shape_ptr(), values.shape_ptr() + values.ndim()},
                              {values.data(), values.data() + values.size()});
    }
    std::vector<ArrayPtr> arrays(images.size());
    std::ranges::transform(images, arrays.begin(), [](const Image& image) {
      const LazyImage& lazy_image = image.state().lazy;
      check_sample(lazy_image.info());
      return imputed(normalize(lazy_image.array(), lazy_image, {}, {}, {}));
    });
    std::optional<OwnedMask> cells;
    if (mask) {
      const Extent extent = {1, mask->shape_ptr()[0], mask->shape_ptr()[1]};
      cells.emplace(View::dense(mask->data(), DType::u8, 1, Box::of(extent)), cell, 0);
    }
    return {
        std::move(own),
        {std::move(traced), Tape::nodes_in_training(model), seed, static_cast<int>(images.size())},
        std::move(arrays),
        std::move(cells)};
  }

  Index most_strips() const {
    Index most = 0;
    for (const auto& [work, schedule] : schedules) {
      for (const Pass& pass : schedule.passes) most = std::max(most, volume(pass.strips));
    }
    return most;
  }

  ModelFile model;
  Schedules schedules;
};

auto forward(Network& network, Tape& tape, const Tensors& outputs, const Options& options) {
  warn(interruptibly(resources_of(options), [&](const Resources& resources) {
         return tape.forward(samples_of(outputs), network.schedules, resources);
       }).warnings);
  std::vector<std::tuple<std::string, std::string, std::vector<float>, std::vector<float>>> all;
  for (const auto& [running, mean, variance] : tape.moments())
    all.emplace_back(running.mean, running.variance, mean, variance);
  return all;
}

// Returns the parameters that the output depends on.
std::set<std::string> backward(Network& network, const Tape& tape, const Tensors& seeds,
                               const std::map<std::string, Sums>& gradients,
                               const Tensors& by_images, const Options& options) {
  std::set<std::string> reached;
  const auto gradient_of = [&](const std::string& name) {
    reached.insert(name);
    return std::span(gradients.at(name).data(), gradients.at(name).size());
  };
  warn(interruptibly(resources_of(options), [&](const Resources& resources) {
         return tape.backward(samples_of(seeds), gradient_of, samples_of(by_images),
                              network.schedules, resources);
       }).warnings);
  return reached;
}

// Describes each of the model's axes by the sizes and strides of its sub-axes in one sample.
auto output_axes(const Tape& tape) {
  const Extent extent = tape.output().extent;
  const std::array<Index, 5> strides = {extent[kY] * extent[kX], extent[kX], 1, volume(extent), 0};
  std::vector<std::vector<std::pair<Index, Index>>> axes;
  for (const Dim& side : tape.output_axes()) {
    axes.emplace_back();
    for (const SubAxis& factor : side)
      axes.back().emplace_back(factor.count, factor.stride * strides[factor.along]);
  }
  return axes;
}

}  // namespace

void bind_streamed(nb::module_& module) {
  nb::class_<Tape>(module, "Tape")
      .def_prop_ro(
          "output",
          [](const Tape& tape) { return std::pair(tape.output().channels, tape.output().extent); })
      .def_prop_ro("output_axes", output_axes);
  nb::class_<Network>(module, "Network")
      .def("__init__",
           [](Network* self, const nb::bytes& path, const std::string& name) {
             new (self) Network{read_onnx(to_string(path))};
             self->model.name = name;
           })
      .def("record", &Network::record, nb::arg("images"), nb::arg("parameters"), nb::arg("traced"),
           nb::arg("seed"), nb::arg("mask").none(), nb::arg("cell"))
      .def_prop_ro("most_strips", &Network::most_strips)
      .def("forward", forward)
      .def("backward", backward);
}

}  // namespace tilewise::python
