#include <nanobind/ndarray.h>

#include "api/model/detect.hpp"
#include "binding.hpp"

namespace tilewise::python {
namespace {

template <class T>
nb::object to_numpy(std::vector<T>&& values) {
  auto held = std::make_unique<std::vector<T>>(std::move(values));
  const nb::capsule owner(held.get(),
                          [](void* own) noexcept { delete static_cast<std::vector<T>*>(own); });
  std::vector<T>& kept = *held.release();
  return nb::cast(nb::ndarray<nb::numpy, T>(kept.data(), {kept.size()}, owner));
}

// Returns the columns by their names, the classes' names, and the unit.
nb::tuple to_python(Table table) {
  warn(table.report.warnings);
  const nb::dict columns;
  columns["id"] = to_numpy(std::move(table.ids));
  columns["class"] = to_numpy(std::move(table.classes));
  for (size_t i = 0; i < table.names.size(); ++i)
    columns[table.names[i].c_str()] = to_numpy(std::move(table.columns[i]));
  return nb::make_tuple(columns, table.class_names, table.unit);
}

}  // namespace

nb::tuple detect_boxes(const Model& model, const Image& image, const nb::bytes& path,
                       const Options& options, const Options& limits) {
  using enum Option::Topic;
  Settings settings = settings_of(options, {network, tissue, geometry, detection, output, restart});
  return to_python(interruptibly(resources_of(limits, true),
                                 [&, name = to_string(path)](const Resources& given) {
                                   Table table;
                                   settings.resources = given;
                                   table.report = detect(model, image, settings, name, &table);
                                   return table;
                                 }));
}

void bind_objects(nb::class_<Image>& type) {
  type.def("objects", [](const Image& image,
                         const PlainStep& method) { return image.objects(to_step(method)); })
      .def("with_intensity", &Image::with_intensity)
      .def("table", [](const Image& image, const std::string& ring, const Options& resources) {
        return to_python(interruptibly(resources_of(resources, true), [&](const Resources& given) {
          return image.table(ring, given);
        }));
      });
}

}  // namespace tilewise::python
