#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include <atomic>
#include <chrono>
#include <limits>
#include <thread>

#include "api/state.hpp"
#include "base/dtype.hpp"

// The module is private. It passes plain values, and the package gives them their Python form.

namespace tilewise::python {

namespace nb = nanobind;

/// Options of api/option_table.hpp by their Python names, with values as command-line text.
using Options = std::map<std::string, nb::bytes>;
using Value = std::variant<std::string, std::vector<double>>;
/// A transform step's name and arguments.
using PlainStep = std::pair<std::string, std::map<std::string, Value>>;

inline std::string to_string(const nb::bytes& bytes) { return {bytes.c_str(), bytes.size()}; }
/// Raises TypeError for an option that is in none of these topics (groups of options).
Settings settings_of(const Options& options, std::initializer_list<Option::Topic> topics);
Resources resources_of(const Options& options, bool may_trace = false);
Step to_step(const PlainStep& plain);
std::vector<LazyImage> lazy_images_of(const std::vector<Image>& images);

/// Registers the translation of `Error` into Python exceptions.
void translate_errors();
void warn(const std::vector<std::string>& messages);

/// Lets a run that has released the GIL see Ctrl-C.
class Signals {
 public:
  /// Also stops the run after this long, with TimeoutError.
  explicit Signals(double seconds = std::numeric_limits<double>::infinity()) : seconds_(seconds) {}

  /// Returns a `Resources::cancelled` callback. On the main thread it periodically runs Python's
  /// signal handlers.
  std::function<bool()> poller();

  /// Calls `run` without the GIL. If a handler raised meanwhile, that exception is raised instead.
  template <class Run>
  auto during(Run run) {
    begin();
    try {
      if constexpr (std::is_void_v<decltype(run())>) {
        without_gil(run);
        raise_pending();
      } else {
        auto result = without_gil(run);
        raise_pending();
        return result;
      }
    } catch (const Error&) {
      raise_pending();
      if (stopped_) PyErr_SetNone(PyExc_TimeoutError);
      if (stopped_) throw nb::python_error();
      throw;
    }
  }

 private:
  using Clock = std::chrono::steady_clock;

  static auto without_gil(auto& run) {
    const nb::gil_scoped_release released;
    return run();
  }
  void begin();
  void raise_pending();

  double seconds_;
  Clock::time_point started_;
  Clock::time_point next_poll_;
  std::optional<std::thread::id> watcher_;
  std::atomic<bool> stopped_ = false;
  std::exception_ptr raised_;
};

/// Calls `run(resources)` without the GIL, where Ctrl-C can stop it.
template <class Run>
auto interruptibly(Resources resources, Run run) {
  Signals signals;
  resources.cancelled = signals.poller();
  return signals.during([&] { return run(resources); });
}

void bind_image(nb::module_& module);
void bind_objects(nb::class_<Image>& type);
/// `Model::detect`, which also writes a file unless the path is empty.
nb::tuple detect_boxes(const Model& model, const Image& image, const nb::bytes& path,
                       const Options& options, const Options& limits);
void bind_augmentation(nb::module_& module);
void bind_loader(nb::module_& module);
void bind_streamed(nb::module_& module);

inline nb::dlpack::dtype dlpack_type(DType dtype) {
  using enum nb::dlpack::dtype_code;
  const auto code = is_float(dtype) ? Float : lowest_of(dtype) < 0 ? Int : UInt;
  return {static_cast<std::uint8_t>(code), static_cast<std::uint8_t>(8 * size_of(dtype)), 1};
}

}  // namespace tilewise::python
