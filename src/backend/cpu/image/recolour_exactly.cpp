#include <cmath>

#include "base/error.hpp"
#include "image_ops/recolour.hpp"

namespace tilewise::cpu {
namespace {

// Changes some pixels in place. Each has `stride` values, of which the first are the result's.
class ExactChange {
 public:
  ExactChange(const Recolour& operation, std::span<double> values, int stride)
      : operation_(operation), values_(values), stride_(stride) {}

  void operator()(const colour::Rescale& op) const {
    for_each_value(
        [&](double& value, int c) { value = (value - op.zero[c]) * op.factor[c] + op.plus; });
  }

  void operator()(const colour::Threshold& op) const {
    for_each_value([&](double& value, int) { value = value > op.threshold ? 1 : 0; });
  }

  // As in NumPy, NaN is only ever unequal.
  void operator()(const colour::Compare& op) const {
    for_each_value([&](double& value, int) {
      const bool holds = value < op.value    ? op.below
                         : value > op.value  ? op.above
                         : value == op.value ? op.equal
                                             : op.below && op.above;
      value = holds ? 1 : 0;
    });
  }

  // As in NumPy, the first NaN wins.
  void operator()(const colour::ArgMax& /*op*/) const {
    const auto less = [](double a, double b) { return a < b || (std::isnan(b) && !std::isnan(a)); };
    for (double* pixel = values_.data(); pixel != values_.data() + values_.size(); pixel += stride_)
      *pixel =
          static_cast<double>(std::max_element(pixel, pixel + operation_.colours, less) - pixel);
  }

  void operator()(const auto& /*op*/) const {
    ensure(false, "other colour steps take kernel types");
  }

 private:
  void for_each_value(auto change) const {
    for (size_t first = 0; first < values_.size(); first += stride_) {
      for (int c = 0; c < operation_.colours; ++c) change(values_[first + c], c);
    }
  }

  const Recolour& operation_;
  std::span<double> values_;
  int stride_;
};

void check_range(std::span<const double> values, DType dtype) {
  for (const double value : values) {
    if (!is_float(dtype) && !is_value_of(dtype, value))
      throw UsageError("the value {} does not fit in {}, the widest that this format has",
                       fixed(value, 0), name_of(dtype))
          .with_hint("write .tif or .zarr");
  }
}

}  // namespace

void recolour_exactly(const Recolour& operation, const View& source, const View& out) {
  if (const auto* select = std::get_if<colour::Select>(&operation.op)) {
    for (int c = 0; c < out.channels; ++c)
      copy_pixels(source.channel_range(select->channels[c], 1), out.channel_range(c, 1));
    return;
  }
  constexpr Index kValuesAtOnce = 1024;
  const Index width = std::max<Index>(kValuesAtOnce / source.channels, 1);
  std::vector<double> buffer(width * source.channels);
  for_each_row(out.box, [&](Index z, Index y) {
    for (Index x = out.box[kX].begin; x < out.box[kX].end; x += width) {
      const Box run = intersect(Box::at({z, y, x}, {1, 1, width}), out.box);
      const View wide = View::dense(buffer.data(), DType::f64, source.channels, run);
      const auto values = std::span(buffer).first(run.volume() * source.channels);
      convert_pixels(source, wide);
      std::visit(ExactChange(operation, values, source.channels), operation.op);
      if (operation.colours == 0) check_range(values, out.dtype);
      convert_pixels(wide.channel_range(0, out.channels), out);
    }
  });
}

}  // namespace tilewise::cpu
