#include "array/array.hpp"

#include <atomic>

#include "array/sink.hpp"
#include "base/grid.hpp"
#include "memory/budget.hpp"

namespace tilewise {
namespace {

class Redescribed final : public Array {
 public:
  Redescribed(ArrayPtr source, ArrayInfo info)
      : Array(std::move(info)), source_(std::move(source)) {}

  AccessOrder order() const override { return source_->order(); }
  std::optional<Extent> tile() const override { return source_->tile(); }
  ArrayPtr with_channels(std::span<const int> channels, const ArrayInfo& info) const override {
    return source_->with_channels(channels, info);
  }
  std::unique_ptr<Reader> open(Job& job, const Access& access) const override {
    return source_->open(job, access);
  }

 private:
  ArrayPtr source_;
};

}  // namespace

Index new_array_id() {
  static std::atomic<Index> count = 0;
  return ++count;
}

Array::Array(ArrayInfo info) : info_(std::move(info)), id_(new_array_id()) {}

ArrayPtr with_info(ArrayPtr array, ArrayInfo info) {
  return std::make_shared<Redescribed>(std::move(array), std::move(info));
}

Extent default_tile(const ArrayInfo& info) {
  Extent tile = info.rank == 3 ? Extent{32, 64, 128} : Extent{1, 256, 256};
  for (const int a : kAxes) tile[a] = std::min(tile[a], info.extent[a]);
  return shrink_to(tile, kMiB / info.pixel_bytes());
}

}  // namespace tilewise
