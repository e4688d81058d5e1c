#include <unistd.h>

#include <cstring>

#include "backend/strided_copy.hpp"
#include "core/grid.hpp"
#include "core/lender.hpp"
#include "core/validity.hpp"
#include "io/damage.hpp"
#include "io/location.hpp"
#include "io/output_file.hpp"
#include "io/output_folder.hpp"
#include "io/zarr/journal.hpp"
#include "io/zarr/metadata.hpp"
#include "io/zarr/zarr.hpp"

namespace tilewise {
namespace {

using namespace zarr;

constexpr Extent kImageChunk = {1, 512, 512};
constexpr Extent kVolumeChunk = {32, 128, 128};
constexpr Index kLargestTileBytes = 4 * kMiB;  // Of all channels together.

// It depends on the array alone, so that a run can be resumed with another budget.
Extent chunk_for(const ArrayInfo& info) {
  Extent chunk = info.rank == 3 ? kVolumeChunk : kImageChunk;
  for (const int a : kAxes) chunk[a] = std::min(chunk[a], info.extent[a]);
  chunk = shrink_to(chunk, kLargestTileBytes / info.pixel_bytes());
  return {chunk[kZ], round_up(chunk[kY], 2), round_up(chunk[kX], 2)};
}

std::vector<Codec> codecs_for(const SaveOptions& options) {
  if (options.compression == Compression::none) return {};
  return {options.compression == Compression::deflate ? Codec::zlib : Codec::blosc};
}

uint32_t checksum_of(const View& pixels) {
  uint32_t sum = 0;
  for_each_row(pixels.box, [&](Index z, Index y) {
    sum = crc32c_of(bytes_at(pixels.row(z, y), pixels.row_bytes()), sum);
  });
  return sum;
}

class ZarrOutput final : public Output {
 public:
  explicit ZarrOutput(const Request& request)
      : info(request.info),
        codecs(codecs_for(request.options)),
        folder(output_place(request.path), request.options.overwrite, info.sources, kZarrMarks),
        journal(folder.partial(), describe_job(request), folder.handle().name()),
        ranges(info.channels, {HUGE_VAL, -HUGE_VAL}),
        resumable_(!request.recipe.empty()),
        asked_to_resume_(request.options.resume) {
    std::error_code ignored;
    found_earlier_ = !std::filesystem::is_empty(folder.partial(), ignored);
    folder.keep(found_earlier_);  // A run that is refused leaves it as it is.
    if (request.options.resume && !resumable_)
      fail(Fault::usage, "--resume: pixels in memory cannot be checked for changes; open a file");
    resumes = request.options.resume && journal.load();
  }
  ZarrOutput(const ZarrOutput&) = delete;
  ZarrOutput& operator=(const ZarrOutput&) = delete;
  ~ZarrOutput() override {
    if (begun_) folder.keep(can_resume());
  }

  std::unique_ptr<Sink> make_sink(Job& job, Index time) override;

  void begin(Job& job) {
    if (found_earlier_ && !resumes) {
      job.warn(text("{}: an interrupted run is discarded{}", folder.partial().string(),
                    asked_to_resume_ ? ", as nothing of it can be used"
                                     : "; --resume would have continued it"));
    }
    begun_ = true;
    if (!resumes) folder.clear();
    write_json(".zgroup", {{"zarr_format", 2}});
    write_json(".zattrs", Journal::unfinished_attributes());
    journal.begin();
  }

  void write_json(const std::string& name, const Json& json) const {
    const std::string content = to_text(json, 2);
    folder.write_file(name, std::as_bytes(std::span(content)));
  }

  // The metadata follows the chunks to the disk, so that no output looks finished before it is.
  void sync() override { folder.sync(); }

  void commit() override {
    write_json(".zattrs", attributes);
    folder.sync();
    journal.remove();
    folder.commit();
    begun_ = false;
  }

  bool can_resume() const override { return resumable_ && journal.has_entries(); }

  const ArrayInfo& info;
  const std::vector<Codec> codecs;
  OutputFolder folder;
  Journal journal;
  bool resumes = false;
  Json attributes;                                ///< Known once all chunks are written.
  std::vector<std::pair<double, double>> ranges;  ///< Of each channel, in the smallest level.

 private:
  std::vector<std::string> describe_job(const Request& request) const {
    std::vector<std::string> lines = request.recipe;
    lines.push_back(text("{} {} in {} chunks of {}", join(info.shape(), " x "), name_of(info.dtype),
                         name_of(codecs), join(chunk_for(info), " x ")));
    std::ranges::move(stamps_of(info.sources), std::back_inserter(lines));
    return lines;
  }

  bool resumable_;
  bool asked_to_resume_;
  bool found_earlier_ = false;
  bool begun_ = false;
};

class ZarrStore final : public TileStore {
 public:
  ZarrStore(Job& job, ZarrOutput& output, Index time)
      : job_(job),
        time_(time),
        output_(output),
        info_(output.info),
        shape_(info_.extent, chunk_for(info_)),
        chunk_bytes_(volume(shape_.tile) * size_of(info_.dtype)),
        fill_(make_pixel(info_.dtype, 1, std::array{fill_of(info_)})),

        coders_([this] { return ChunkCoder(job_.budget(), chunk_bytes_, size_of(info_.dtype)); }) {
    ChunkCoder::claim(job.budget(), chunk_bytes_, job.threads());
    // Whether or not it resumes, so that a budget that began a run can finish it.
    job.budget().reserve(shape_.tile_count * (info_.time.count * Journal::kBytesPerTile + 1));
  }

  const PyramidShape& shape() const override { return shape_; }
  Rate rate() const override { return encoding_rate(output_.codecs); }

  void start() override {
    const File& disk = output_.folder.handle();
    if (!output_.resumes && output_.codecs.empty())
      require_space(disk, shape_.tile_count * info_.channels * chunk_bytes_);
    if (!output_.resumes) warn_if_short_of_space(job_, disk, info_);
    recalled_.resize(output_.resumes ? shape_.tile_count : 0);
    if (time_ == 0) output_.begin(job_);
  }

  bool recalls() const override { return output_.resumes; }

  bool recall(const Point& position, const View& tile) override {
    const Index number = shape_.number_of(0, position);
    const std::optional<uint32_t> checksum = output_.journal.checksum_of(in_journal(number));
    if (!checksum) return false;
    const auto coder = coders_.borrow();
    try {
      for (int c = 0; c < info_.channels; ++c)
        read_chunk(position, c, tile.channel_range(c, 1), *coder);
    } catch (const Error& error) {
      if (!is_damage(error)) throw;
      return false;
    }
    recalled_[number] = checksum_of(tile) == *checksum ? 1 : 0;
    return recalled_[number] != 0;
  }

  void put(int level, const Point& position, const View& tile, bool /*plain*/) override {
    const View inside = tile.crop(Box::of(shape_.levels[level].extent));
    if (level + 1 == std::ssize(shape_.levels)) widen_ranges(inside);
    const Index number = shape_.number_of(level, position);
    const uint32_t checksum = level == 0 ? checksum_of(inside) : 0;
    if (output_.resumes && recalled_[number] != 0 &&
        output_.journal.checksum_of(in_journal(number)) == checksum)
      return;
    const auto coder = coders_.borrow();
    for (int c = 0; c < info_.channels; ++c)
      write_chunk(name_of_chunk(level, position, c), tile.channel_range(c, 1), *coder);
    if (level == 0) output_.journal.add_tile(in_journal(number), checksum);
  }

  void finish() override {
    if (time_ + 1 < info_.time.count) return;
    for (size_t level = 0; level < shape_.levels.size(); ++level) {
      output_.write_json(
          text("{}/.zarray", level),
          describe_array(info_, shape_.levels[level].extent, shape_.tile, output_.codecs));
    }
    output_.attributes = describe_image(info_, std::ssize(shape_.levels), output_.ranges);
  }

 private:
  Index in_journal(Index tile) const { return time_ * shape_.tile_count + tile; }

  std::string name_of_chunk(int level, const Point& position, int channel) const {
    return text("{}/{}{}{}", level, info_.time.count > 1 ? text("{}/", time_) : "",
                info_.channel_axis ? text("{}/", channel) : "",
                join(std::span(position).last(info_.rank), "/"));
  }

  void write_chunk(const std::string& name, const View& channel, ChunkCoder& coder) {
    const std::span<std::byte> bytes = coder.input(chunk_bytes_);
    cpu::strided_copy(channel, View::dense(bytes.data(), info_.dtype, 1, channel.box));
    const bool only_fill =
        std::ranges::equal(bytes.first(fill_.size()), fill_) &&
        std::memcmp(bytes.data(), &bytes[fill_.size()], bytes.size() - fill_.size()) == 0;
    if (only_fill) {
      if (output_.resumes) unlink((output_.folder.partial() / name).c_str());
      return;
    }
    job_.count(&Report::tiles_encoded);
    output_.folder.write_file(name, coder.encode(output_.codecs));
  }

  void read_chunk(const Point& position, int channel, const View& out, ChunkCoder& coder) const {
    const std::optional<File> file =
        File::open_briefly(output_.folder.partial() / name_of_chunk(0, position, channel));
    if (!file) return fill_pixels(out, fill_);
    file->read(0, coder.input(file->size()));
    auto* samples = const_cast<std::byte*>(coder.decode(output_.codecs).data());
    cpu::strided_copy(View::dense(samples, info_.dtype, 1, Grid({}, shape_.tile).cell(position)),
                      out);
  }

  void widen_ranges(const View& pixels) {
    const std::lock_guard lock(mutex_);
    with_type(info_.dtype, [&]<class T>(T) {
      for_each_row(pixels.box, [&](Index z, Index y) {
        const T* row = pixels.row<T>(z, y);
        const ValidValues<T> valid(Validity(info_), info_.channels);
        for (Index i = 0; i < pixels.width() * info_.channels; ++i) {
          const auto c = static_cast<int>(i % info_.channels);
          auto& [low, high] = output_.ranges[c];
          if (const double value = row[i]; std::isfinite(value) && valid.has(row + i - c, c))
            std::tie(low, high) = std::pair(std::min(low, value), std::max(high, value));
        }
      });
    });
  }

  Job& job_;
  Index time_;
  ZarrOutput& output_;
  const ArrayInfo& info_;
  PyramidShape shape_;
  Index chunk_bytes_;
  Pixel fill_;
  std::vector<char> recalled_;  // By tile: its chunks are as the journal says.
  std::mutex mutex_;

  Lender<ChunkCoder> coders_;
};

std::unique_ptr<Sink> ZarrOutput::make_sink(Job& job, Index time) {
  job.keep_notes_in(&journal, time);
  return make_pyramid_sink(job, info, std::make_unique<ZarrStore>(job, *this, time));
}

}  // namespace

std::unique_ptr<Output> open_zarr_output(const Output::Request& request) {
  return std::make_unique<ZarrOutput>(request);
}

}  // namespace tilewise
