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
  bool valid = letters_.size() == shape.size() && letters_.find('y') != std::string::npos &&
               letters_.find('x') != std::string::npos;
  for (size_t i = 0; valid && i < letters_.size(); ++i) {
    const std::string_view allowed = shape[i] == 1 ? "zyxcbnt" : "zyxc";
    valid = allowed.find(letters_[i]) != std::string::npos && letters_.find(letters_[i]) == i;
  }
  if (!valid) {
    fail(Fault::usage,
         "--axes {}: {} has the shape ({}); give a letter for each axis: y, x, and perhaps z, c, "
         "or b for a length of 1",
         letters_, subject, join(shape, ", "));
  }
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
  return info;
}

}  // namespace tilewise
