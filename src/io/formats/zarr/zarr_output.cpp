// A Zarr is written into NAME.partial, with a journal of the finished tiles from which a run can
// resume. Its metadata marks it as unfinished until the commit.

#include <unistd.h>

#include <cstring>

#include "array/validity.hpp"
#include "backend/host_kernels.hpp"
#include "base/grid.hpp"
#include "io/decode_errors.hpp"
#include "io/formats/formats.hpp"
#include "io/formats/zarr/journal.hpp"
#include "io/formats/zarr/label_image.hpp"
#include "io/formats/zarr/labels_group.hpp"
#include "io/formats/zarr/metadata.hpp"
#include "io/location.hpp"
#include "io/write/output_file.hpp"
#include "io/write/output_folder.hpp"
#include "platform/file_system.hpp"
#include "threads/object_pool.hpp"

namespace tilewise {
namespace {

using namespace zarr;

constexpr Extent kImageChunk = {1, 512, 512};
constexpr Extent kVolumeChunk = {32, 128, 128};
constexpr Index kLargestTileBytes = 4 * kMiB;  // For all channels together.

// The chunk shape depends on the array alone, so that a run can be resumed with another budget.
Extent chunk_for(const ArrayInfo& info) {
  Extent chunk = info.rank == 3 ? kVolumeChunk : kImageChunk;
  for (const int a : kAxes) chunk[a] = std::min(chunk[a], info.extent[a]);
  constexpr Index kPartsOfCostlyArray = 16;
  if (info.is_costly) {
    const int axis = info.first_axis();
    chunk[axis] = std::min(chunk[axis], ceil_div(info.extent[axis], kPartsOfCostlyArray));
  }
  chunk = shrink_to(chunk, kLargestTileBytes / info.pixel_bytes());
  return {chunk[kZ], round_up(chunk[kY], 2), round_up(chunk[kX], 2)};
}

// Zarr 3 has no zlib among its own codecs, and few readers of Zarr 2 know a checksum alone.
std::vector<Codec> codecs_for(const SaveOptions& options, int version) {
  if (options.compression == Compression::none)
    return version == 2 ? std::vector<Codec>() : std::vector{Codec::crc32c};
  if (options.compression != Compression::deflate) return {Codec::blosc};
  return {version == 2 ? Codec::zlib : Codec::gzip};
}

std::optional<LabelImage> label_image_for(const Output::Request& request) {
  const std::filesystem::path place = output_path(request.path);
  const std::filesystem::path parent = image_labelled_by(place);
  if (parent.empty()) return std::nullopt;
  return LabelImage(parent, request.info, place.string());
}

// Adds the pixels' values to the set, until there are too many to list.
void gather_labels(const View& pixels, std::set<Index>& values) {
  with_type(pixels.dtype, [&]<class T>(T) {
    if constexpr (std::is_integral_v<T>) {
      for_each_row(pixels.box, [&](Index z, Index y) {
        const T* row = pixels.row<T>(z, y);
        for (Index x = 0; x < pixels.width() && values.size() <= kMaxListedLabels; ++x) {
          if ((x == 0 || row[x] != row[x - 1]) && std::in_range<Index>(row[x]))
            values.insert(static_cast<Index>(row[x]));
        }
      });
    }
  });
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
        place(output_path(request.path)),
        label_image(label_image_for(request)),
        group(label_image ? std::make_unique<LabelsGroup>(label_image->parent()) : nullptr),
        shape(info.extent, chunk_for(info),
              label_image ? label_image->layout().datasets.back().level + 1 : 0),
        layout(label_image ? label_image->layout() : ArrayLayout::of(info, shape)),
        codecs(codecs_for(request.options, layout.version)),
        folder(place, request.options.overwrite, info.sources, kZarrMarkerFiles),
        journal(folder.partial(), describe_job(request), folder.handle().name()),
        ranges(info.channels, {HUGE_VAL, -HUGE_VAL}),
        resumable_(!request.fingerprint.empty()),
        asked_to_resume_(request.options.resume) {
    std::error_code error;
    found_earlier_ = !std::filesystem::is_empty(folder.partial(), error);
    folder.keep(found_earlier_);  // A refused run must leave the earlier one intact.
    throw_if_out_of_memory(error);
    check_replaceable();
    if (found_earlier_) check_holds_one_image(folder.partial());
    if (request.options.resume && !resumable_)
      throw UsageError(option("resume"), "pixels in memory cannot be checked for changes")
          .with_hint("open a file");
    resumes = request.options.resume && journal.load();
  }
  ZarrOutput(const ZarrOutput&) = delete;
  ~ZarrOutput() override {
    if (begun_) folder.keep(can_resume());
  }

  std::unique_ptr<Sink> make_sink(Job& job, Index time) override;

  void begin(Job& job) {
    if (found_earlier_ && !resumes) {
      job.warn(message("{}: an interrupted run is discarded{}", folder.partial().string(),
                       asked_to_resume_
                           ? ", as nothing of it can be used"
                           : message("; {} would have continued it", option("resume"))));
    }

    begun_ = true;
    if (!resumes) folder.clear();
    write_metadata(describe_group(layout.version, Journal::unfinished_attributes()));
    journal.begin();
  }

  void write_metadata(const MetadataFiles& files) const {
    for (const auto& [name, json] : files) {
      const std::string content = to_text(json, 2);
      folder.write_file(name, std::as_bytes(std::span(content)));
    }
  }

  // The metadata follows the chunks to the disk, so that no output looks finished before it is.
  void sync() override { folder.sync(); }

  void commit() override {
    check_replaceable();
    const auto put_in_place = [&] {
      write_metadata(describe_group(layout.version, label_image
                                                        ? label_image->describe(labels)
                                                        : describe_image(info, layout, ranges)));
      folder.sync();
      journal.remove();
      folder.commit();
    };
    if (group) {
      group->add(place.filename(), put_in_place);
    } else {
      put_in_place();
    }
    begun_ = false;
  }

  bool can_resume() const override { return resumable_ && journal.has_entries(); }

  const ArrayInfo& info;
  const std::filesystem::path place;
  const std::optional<LabelImage> label_image;  ///< Unset for an image of its own.
  /// The label image's group, which must outlive `folder`.
  const std::unique_ptr<LabelsGroup> group;
  const PyramidShape shape;
  const ArrayLayout layout;
  const std::vector<Codec> codecs;
  OutputFolder folder;
  Journal journal;
  bool resumes = false;
  std::set<Index> labels;                         ///< The values that a label image holds.
  std::vector<std::pair<double, double>> ranges;  ///< Each channel's range in the smallest level.

 private:
  void check_replaceable() const {
    check_holds_no_labels(place);
    check_holds_one_image(place);
  }

  std::vector<std::string> describe_job(const Request& request) const {
    std::vector<std::string> lines = request.fingerprint;
    lines.push_back(text("{} {} in {} chunks of {}", join(info.shape(), " x "), name_of(info.dtype),
                         name_of(codecs), join(chunk_for(info), " x ")));
    if (label_image) {
      lines.push_back(text("labels in Zarr {}, with the axes {} and {} levels", layout.version,
                           layout.letters, layout.datasets.size()));
    }
    std::ranges::move(fingerprints_of(info.sources), std::back_inserter(lines));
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
        shape_(output.shape),
        chunk_bytes_(volume(shape_.tile) * size_of(info_.dtype)),
        fill_(make_pixel(info_.dtype, 1, std::array{fill_of(info_)})),

        coders_([this] { return ChunkCodec(job_.budget(), chunk_bytes_, size_of(info_.dtype)); }) {
    ChunkCodec::claim(job.budget(), chunk_bytes_, job.threads());
    // A new run reserves the journal's memory too, so that the budget that began a run can resume
    // it.
    job.budget().reserve(shape_.tile_count * (info_.time.count * Journal::kBytesPerTile + 1));
  }

  const PyramidShape& shape() const override { return shape_; }
  WorkKind work_kind() const override { return encoding_work_kind(output_.codecs); }

  void start() override {
    const File& disk = output_.folder.handle();
    if (!output_.resumes && !compresses(output_.codecs))
      require_space(disk, shape_.tile_count * info_.channels * chunk_bytes_);
    if (!output_.resumes) warn_if_short_of_space(job_, disk, info_);
    restored_.resize(output_.resumes ? shape_.tile_count : 0);
    if (time_ == 0) output_.begin(job_);
  }

  bool can_restore() const override { return output_.resumes; }

  bool restore(const Point& position, const View& tile) override {
    const Index number = shape_.tile_index(0, position);
    const std::optional<uint32_t> checksum = output_.journal.checksum_of(in_journal(number));
    if (!checksum) return false;
    const auto coder = coders_.acquire();
    try {
      for (int c = 0; c < info_.channels; ++c)
        read_chunk(position, c, tile.channel_range(c, 1), *coder);
    } catch (const Error& error) {
      if (!is_corruption(error)) throw;
      return false;
    }
    restored_[number] = checksum_of(tile) == *checksum ? 1 : 0;
    return restored_[number] != 0;
  }

  void put(int level, const Point& position, const View& tile, bool /*constant*/) override {
    const View inside = tile.crop(Box::of(shape_.levels[level].extent));
    if (level + 1 == std::ssize(shape_.levels)) widen_ranges(inside);
    if (level == 0 && output_.label_image) record_labels(inside);
    const Index number = shape_.tile_index(level, position);
    const uint32_t checksum = level == 0 ? checksum_of(inside) : 0;
    if (output_.resumes && restored_[number] != 0 &&
        output_.journal.checksum_of(in_journal(number)) == checksum)
      return;
    write_tile(level, position, tile);
    if (level == 0) output_.journal.add_tile(in_journal(number), checksum);
  }

  void finish() override {
    if (time_ + 1 < info_.time.count) return;
    output_.write_metadata(describe_arrays(info_, output_.layout, shape_.tile, output_.codecs));
  }

 private:
  Index in_journal(Index tile) const { return time_ * shape_.tile_count + tile; }

  // A label image leaves out the levels, and the last pixels of a level, that its parent lacks.
  void write_tile(int level, const Point& position, const View& tile) {
    const auto& datasets = output_.layout.datasets;
    const auto dataset = std::ranges::find(datasets, level, &ArrayLayout::Dataset::level);
    if (dataset == datasets.end() || intersect(tile.box, Box::of(dataset->extent)).empty()) return;
    const auto coder = coders_.acquire();
    for (int c = 0; c < info_.channels; ++c) {
      write_chunk(output_.layout.chunk_key(dataset - datasets.begin(), time_, c, position),
                  tile.channel_range(c, 1), *coder);
    }
  }

  void write_chunk(const std::string& name, const View& channel, ChunkCodec& coder) {
    const std::span<std::byte> bytes = coder.input(chunk_bytes_);
    cpu::strided_copy(channel, output_.layout.chunk_view(bytes.data(), info_.dtype, channel.box));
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

  void read_chunk(const Point& position, int channel, const View& out, ChunkCodec& coder) const {
    const std::optional<File> file = File::open_briefly(
        output_.folder.partial() / output_.layout.chunk_key(0, time_, channel, position));
    if (!file) return fill_pixels(out, fill_);
    file->read(0, coder.input(file->size()));
    auto* samples = const_cast<std::byte*>(coder.decode(output_.codecs).data());
    cpu::strided_copy(
        output_.layout.chunk_view(samples, info_.dtype, Grid({}, shape_.tile).cell(position)), out);
  }

  void record_labels(const View& pixels) {
    std::set<Index> values;
    gather_labels(pixels, values);
    const std::lock_guard lock(mutex_);
    if (output_.labels.size() <= kMaxListedLabels) output_.labels.merge(values);
  }

  void widen_ranges(const View& pixels) {
    const Validity validity(info_);

    for (int c = 0; c < info_.channels; ++c) {
      const auto [least, most] =
          with_type(info_.dtype, [&]<class T>(T) { return range_of<T>(pixels, c, validity); });
      const std::lock_guard lock(mutex_);
      auto& [low, high] = output_.ranges[c];
      std::tie(low, high) = std::pair(std::min(low, least), std::max(high, most));
    }
  }

  // Returns the least and the greatest of a channel's valid, finite values.
  template <class T>
  static std::pair<double, double> range_of(const View& pixels, int channel,
                                            const Validity& validity) {
    const ValidValues<T> valid(validity, pixels.channels);
    double low = HUGE_VAL;
    double high = -HUGE_VAL;
    for_each_row(pixels.box, [&](Index z, Index y) {
      const T* pixel = pixels.row<T>(z, y);
      for (Index x = 0; x < pixels.width(); ++x, pixel += pixels.channels) {
        const auto value = static_cast<double>(pixel[channel]);
        if (value >= low && value <= high) continue;
        if (!std::isfinite(value) || !valid.is_valid(pixel, channel)) continue;
        low = std::min(low, value);
        high = std::max(high, value);
      }
    });
    return {low, high};
  }

  Job& job_;
  Index time_;
  ZarrOutput& output_;
  const ArrayInfo& info_;
  const PyramidShape& shape_;
  Index chunk_bytes_;
  Pixel fill_;
  std::vector<char> restored_;  // For each tile, whether its chunks match the journal.
  std::mutex mutex_;

  ObjectPool<ChunkCodec> coders_;
};

std::unique_ptr<Sink> ZarrOutput::make_sink(Job& job, Index time) {
  job.set_resume_state(&journal, time);
  return make_pyramid_sink(job, info, std::make_unique<ZarrStore>(job, *this, time));
}

}  // namespace

std::unique_ptr<Output> open_zarr_output(const Output::Request& request) {
  return std::make_unique<ZarrOutput>(request);
}

}  // namespace tilewise
