#include "io/raw_array.hpp"

#include "core/job.hpp"
#include "core/lender.hpp"

namespace tilewise {
namespace {

constexpr Index kRunBytes = 64 * kKiB;

// One axis of a read, the channels included. Strides are in bytes.
struct Walk {
  Index count;
  Index file_stride;
  Index out_stride;
};

// The axes of a read in the file's order, with neighbours joined where file and view both allow.
// The last is a run of adjacent samples in the file.
std::vector<Walk> walks_for(const RawLayout& layout, const View& out) {
  std::vector<Walk> axes = {{out.channels, layout.channel_stride, size_of(out.dtype)}};
  for (const int a : kAxes) axes.push_back({out.box[a].size(), layout.stride[a], out.stride[a]});
  std::erase_if(axes, [](const Walk& axis) { return axis.count == 1; });
  std::ranges::sort(axes, {}, &Walk::file_stride);

  std::vector<Walk> walks = {{1, layout.type.bytes, size_of(out.dtype)}};
  for (const Walk& axis : axes) {
    Walk& inner = walks.back();
    if (inner.count == 1 && axis.file_stride == inner.file_stride) {
      inner = axis;
    } else if (axis.file_stride == inner.count * inner.file_stride &&
               axis.out_stride == inner.count * inner.out_stride) {
      inner.count *= axis.count;
    } else {
      walks.push_back(axis);
    }
  }
  std::ranges::reverse(walks);
  return walks;
}

class RawReader final : public Reader {
 public:
  RawReader(Job& job, const File& file, const RawLayout& layout)
      : file_(file),
        layout_(layout),
        buffers_([&job] { return job.budget().allocate(kRunBytes); }) {
    job.budget().claim(job.threads() * kRunBytes);
    warn_of_rounding(job, layout.type, file.name());
  }

  void read(const View& out) override {
    Index offset = layout_.offset;
    for (const int a : kAxes) offset += out.box[a].begin * layout_.stride[a];
    const auto buffer = buffers_.borrow();
    walk(walks_for(layout_, out), offset, out.data, buffer->data());
  }

 private:
  void walk(std::span<const Walk> walks, Index offset, std::byte* out, std::byte* buffer) const {
    const Walk& axis = walks.front();
    const Index sample = layout_.type.bytes;
    if (walks.size() > 1) {
      for (Index i = 0; i < axis.count; ++i) {
        walk(walks.subspan(1), offset + i * axis.file_stride, out + i * axis.out_stride, buffer);
      }
    } else if (axis.out_stride == sample && layout_.type.is_native()) {
      file_.read(offset, bytes_at(out, axis.count * sample));
    } else {
      for (Index i = 0; i < axis.count; i += kRunBytes / sample) {
        const Index count = std::min(kRunBytes / sample, axis.count - i);
        file_.read(offset + i * sample, bytes_at(buffer, count * sample));
        convert_samples(layout_.type, buffer, out + i * axis.out_stride, axis.out_stride, count,
                        file_.name());
      }
    }
  }

  const File& file_;
  const RawLayout& layout_;
  Lender<Buffer> buffers_;
};

class RawArray final : public Array {
 public:
  RawArray(SharedFile file, ArrayInfo info, const RawLayout& layout)
      : Array(std::move(info)), file_(std::move(file)), layout_(layout) {}

  std::unique_ptr<Reader> open(Job& job, const Access& /*access*/) const override {
    return std::make_unique<RawReader>(job, *file_, layout_);
  }

 private:
  SharedFile file_;
  RawLayout layout_;
};

}  // namespace

ArrayPtr raw_array(SharedFile file, ArrayInfo info, const RawLayout& layout) {
  return std::make_shared<RawArray>(std::move(file), std::move(info), layout);
}

}  // namespace tilewise
