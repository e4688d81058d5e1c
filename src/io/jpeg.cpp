#include "io/jpeg.hpp"

#include "io/error_trap.hpp"
#include "io/jpeg_codec.hpp"
#include "io/row_reader.hpp"

namespace tilewise {
namespace {

class JpegReader final : public RowReader {
 public:
  JpegReader(Job& job, const ArrayInfo& info, const File& file)
      : RowReader(job, info), file_(file) {
    job.budget().reserve(naming_damage(file.name(), "JPEG",
                                       [&] { return decoder_.read_header(file).working_bytes; }));
  }

 private:
  void decode_row(Index /*z*/, Index /*y*/, std::byte* row) override {
    naming_damage(file_.name(), "JPEG", [&] { decoder_.read_row(row); });
  }

  const File& file_;
  JpegDecoder decoder_;
};

class JpegArray final : public Array {
 public:
  JpegArray(SharedFile file, ArrayInfo info) : Array(std::move(info)), file_(std::move(file)) {}

  Order order() const override { return Order::rows; }
  std::unique_ptr<Reader> open(Job& job, const Access& /*access*/) const override {
    return std::make_unique<JpegReader>(job, info(), *file_);
  }

 private:
  SharedFile file_;
};

}  // namespace

Source open_jpeg(const SharedFile& file, const OpenOptions& /*options*/) {
  ArrayInfo info =
      naming_damage(file->name(), "JPEG", [&] { return JpegDecoder().read_header(*file).info; });
  if (info.dtype != DType::u8 || (info.channels != 1 && info.channels != 3)) {
    fail(Fault::input,
         "{}: only 8-bit grey and colour JPEG is supported, not {} channels of {}; convert it",
         file->name(), info.channels, name_of(info.dtype));
  }
  return {"jpeg", {{std::make_shared<JpegArray>(file, std::move(info))}}};
}

}  // namespace tilewise
