#include "core/axes.hpp"

#include "core/fail.hpp"

namespace tilewise {
namespace {

constexpr Index kMostGuessedChannels = 4;

std::string guess(std::span<const Index> shape, std::string_view subject) {
  if (shape.size() == 2) return "yx";
  if (shape.size() == 3) return shape[2] <= kMostGuessedChannels ? "yxc" : "zyx";
  if (shape.size() == 4) return "zyxc";
  if (shape.size() < 2)
    fail(Fault::input, "{}: the shape ({}) is not an image's", subject, join(shape, ", "));
  fail(Fault::input, "{}: cannot tell the axes of the shape ({}); name them with --axes", subject,
       join(shape, ", "));
}

}  // namespace

Axes::Axes(std::string letters, std::span<const Index> shape, std::string_view subject)
    : letters_(letters.empty() ? guess(shape, subject) : std::move(letters)),
      shape_(shape),
      subject_(subject) {
  if (!suit(letters_, shape)) {
    fail(Fault::usage,
         "--axes {}: {} has the shape ({}); give a letter for each axis: y, x, and perhaps z, c, "
         "t, or b for a length of 1",
         letters_, subject, join(shape, ", "));
  }
}

bool Axes::suit(std::string_view letters, std::span<const Index> shape) {
  constexpr size_t kAbsent = std::string::npos;
  const bool has_rows = letters.find('y') != kAbsent || letters == "x";
  if (letters.size() != shape.size() || !has_rows || letters.find('x') == kAbsent) return false;
  for (size_t i = 0; i < letters.size(); ++i) {
    const bool dropped = shape[i] == 1 && (letters[i] == 'b' || letters[i] == 'n');
    const bool known = std::string_view("zyxct").find(letters[i]) != kAbsent;
    if (!dropped && (!known || letters.find(letters[i]) != i)) return false;
  }
  return true;
}

Index Axes::of(char axis, std::span<const Index> values, Index absent) const {
  const size_t at = letters_.find(axis);
  return at == std::string::npos ? absent : values[at];
}

ArrayInfo Axes::describe(DType dtype) const {
  const auto side = [&](char axis) { return of(axis, shape_, 1); };
  ArrayInfo info{.rank = letters_.find('z') == std::string::npos ? 2 : 3,
                 .extent = {side('z'), side('y'), side('x')},
                 .channels = static_cast<int>(std::min<Index>(side('c'), INT32_MAX)),
                 .channel_axis = letters_.find('c') != std::string::npos,
                 .dtype = dtype};
  check_limits(info, subject_);
  const double bytes = static_cast<double>(info.box().volume() * info.pixel_bytes()) *
                       static_cast<double>(time_points());
  if (bytes < 1 || bytes > kMostBytes)
    fail(Fault::input, "{}: it has {} time points, which is past the limits", subject_,
         time_points());
  return info;
}

}  // namespace tilewise
