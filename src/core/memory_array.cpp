#include "core/memory_array.hpp"

namespace tilewise {
namespace {

class MemoryReader final : public Reader {
 public:
  explicit MemoryReader(const View& pixels) : pixels_(pixels) {}

  void read(const View& out) override { copy_pixels(pixels_, out); }

 private:
  View pixels_;
};

class MemoryArray final : public Array {
 public:
  MemoryArray(ArrayInfo info, const View& pixels, std::shared_ptr<const void> owner)
      : Array(std::move(info)), pixels_(pixels), owner_(std::move(owner)) {}

  std::unique_ptr<Reader> open(Job& /*job*/, const Access& /*access*/) const override {
    return std::make_unique<MemoryReader>(pixels_);
  }

 private:
  View pixels_;
  std::shared_ptr<const void> owner_;
};

}  // namespace

ArrayPtr memory_array(ArrayInfo info, const View& pixels, std::shared_ptr<const void> owner) {
  return std::make_shared<MemoryArray>(std::move(info), pixels, std::move(owner));
}

}  // namespace tilewise
