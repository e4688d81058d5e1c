#include "core/array.hpp"

#include <atomic>

#include "core/fail.hpp"
#include "core/job.hpp"

namespace tilewise {
namespace {

class Redescribed final : public Array {
 public:
  Redescribed(ArrayPtr source, ArrayInfo info)
      : Array(std::move(info)), source_(std::move(source)) {}

  Order order() const override { return source_->order(); }
  std::optional<Extent> tile() const override { return source_->tile(); }
  ArrayPtr only(std::span<const int> channels, const ArrayInfo& info) const override {
    return source_->only(channels, info);
  }
  std::unique_ptr<Reader> open(Job& job, const Access& access) const override {
    return source_->open(job, access);
  }

 private:
  ArrayPtr source_;
};

}  // namespace

Array::Array(ArrayInfo info) : info_(std::move(info)) {
  static std::atomic<Index> made = 0;
  id_ = made++;
}

std::vector<Index> ArrayInfo::shape() const {
  std::vector<Index> sides(extent.end() - rank, extent.end());
  if (channel_axis) sides.push_back(channels);
  return sides;
}

std::string ArrayInfo::axes() const {
  return std::string(kAxisNames.end() - rank, kAxisNames.end()) + (channel_axis ? "c" : "");
}

void check_limits(const ArrayInfo& info, std::string_view subject) {
  auto bytes = static_cast<double>(info.pixel_bytes());
  for (const Index side : info.extent) bytes *= static_cast<double>(side);
  if (std::ranges::min(info.extent) < 1 || info.channels < 1) {
    fail(Fault::input, "{}: the shape {} has no pixels", subject, join(info.shape(), " x "));
  }
  if (std::ranges::max(info.extent) > kLongestSide || info.channels > kMostChannels ||
      bytes > kMostBytes) {
    fail(Fault::input, "{}: the shape {} is past the limits: 2^40 a side, {} channels, 2^56 bytes",
         subject, join(info.shape(), " x "), kMostChannels);
  }
}

void warn_of_no_data(Job& job, const ArrayInfo& info) {
  if (!info.no_data || std::isnan(*info.no_data)) return;
  job.warn(
      text("the no-data value {} is filtered and computed with like any other; only cropping, "
           "flips and --interp nearest keep it apart",
           *info.no_data));
}

ArrayPtr redescribe(ArrayPtr array, ArrayInfo info) {
  return std::make_shared<Redescribed>(std::move(array), std::move(info));
}

}  // namespace tilewise
