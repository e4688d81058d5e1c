// Chunks are compressed on the job's threads, and HDF5 only stores them (H5Dwrite_chunk). To add a
// dataset to an existing file, the file is copied, and the copy then replaces it.

#include <cerrno>
#include <cstring>

#include "base/grid.hpp"
#include "io/codecs/codecs.hpp"
#include "io/decode_errors.hpp"
#include "io/formats/formats.hpp"
#include "io/formats/hdf5/attributes.hpp"
#include "io/location.hpp"
#include "io/write/output_file.hpp"
#include "platform/file_system.hpp"
#include "threads/object_pool.hpp"

namespace tilewise {
namespace {

namespace fs = std::filesystem;
using namespace hdf5;

constexpr const char* kDefaultDataset = "/data";
constexpr Index kIndexBytesPerChunk = 128;

std::string dataset_in(const fs::path& path) {
  const std::string rest = path.string().substr(output_path(path).string().size());
  if (rest.size() <= 1) return {};
  const std::string name = (fs::path("/") / rest.substr(1)).lexically_normal().string();
  if (name.ends_with('/'))
    throw UsageError(path.string(), "name a dataset, as in :{}", kDefaultDataset);
  return name;
}

// The library's error stack has no field for the system's reason, which its later calls may
// overwrite.
template <class Write>
void writing(const std::string& name, Write write) {
  try {
    const LibraryLock h5;
    errno = 0;
    write(h5);
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::input) throw;

    if (errno == ENOSPC || errno == EDQUOT || errno == EFBIG) fail_with_errno(name, "write");
    throw SystemError(name, "cannot write ({})", error.what())
        .with_hint("free space, or choose another name");
  }
}

H5O_info2_t identity_of(const LibraryLock& h5, hid_t object) {
  H5O_info2_t info{};
  h5.check(h5->Oget_info3(object, &info, H5O_INFO_BASIC));
  return info;
}

bool are_the_same(const H5O_info2_t& first, const H5O_info2_t& second) {
  return first.fileno == second.fileno &&
         std::memcmp(&first.token, &second.token, sizeof(H5O_token_t)) == 0;
}

// A dataset joins the file that a link leads to, and does not replace the link with a copy.
fs::path resolved_output_path(const fs::path& path) {
  const fs::path place = output_path(path);
  std::error_code ignored;
  const bool linked = fs::is_symlink(place, ignored) && fs::is_regular_file(place, ignored);
  return linked && is_hdf5(File::open(place)) ? fs::canonical(place) : place;
}

class Hdf5Output final : public Output {
 public:
  explicit Hdf5Output(const Request& request)
      : request_(request),
        place_(resolved_output_path(request.path)),
        dataset_(dataset_in(request.path)),
        partial_(place_, request.options.overwrite || joins_existing(), other_files()) {
    if (dataset_.empty()) dataset_ = kDefaultDataset;
    if (std::optional<File> file = File::open_briefly(place_); file && is_hdf5(*file)) {
      // The library's writers hold this lock, and what they wrote after the copy would be lost.
      if (try_lock(*file, Lock::shared) == LockResult::held_by_another)
        throw SystemError(place_.string(), "another program is writing it")
            .with_hint("close it there");
      existing_ = std::move(file);
      with_corruption_context(place_.string(), "HDF5", [&] { check_existing(); });
    }
  }

  std::unique_ptr<Sink> make_sink(Job& job, Index time) override;
  void sync() override { partial_.sync(); }
  void commit() override { partial_.commit(); }

  const File& partial() const { return partial_.file(); }
  const std::string& dataset() const { return dataset_; }

  void copy_existing(const Job& job) const {
    constexpr Index kAtOnce = 64 * kMiB;
    if (!existing_) return;
    require_space(partial(), existing_->size());
    while (copy_some(*existing_, partial(), kAtOnce)) job.check_cancelled();
  }

  Id open(const LibraryLock& h5, Index time) const {
    return open_file(h5, partial_.partial_path(),
                     existing_ || time > 0 ? Mode::change : Mode::create);
  }

 private:
  bool joins_existing() const {
    std::error_code ignored;
    return !dataset_.empty() && fs::is_regular_file(place_, ignored) && is_hdf5(File::open(place_));
  }

  bool is_dataset_here(const fs::path& source) const {
    std::error_code ignored;
    const Location location = Location::of(source);
    return !location.dataset.empty() && fs::equivalent(location.file, place_, ignored);
  }

  std::vector<fs::path> other_files() const {
    std::vector<fs::path> files = request_.info.sources;
    std::erase_if(files, [&](const fs::path& source) { return is_dataset_here(source); });
    return files;
  }

  void check_existing() const {
    const LibraryLock h5;
    const Id file = open_file(h5, place_.string(), Mode::read);
    const std::string name = text("{}:{}", place_.string(), dataset_);
    // Through a link to another file, the library would change that file, and not our copy.
    for (size_t end = dataset_.find('/', 1); end != std::string::npos;
         end = dataset_.find('/', end + 1)) {
      const std::string parent = dataset_.substr(0, end);
      if (!has_link(h5, file, parent)) return;
      const std::optional<Id> group = find_object(h5, file, parent);
      if (!group || h5->Iget_type(*group) != H5I_GROUP ||
          identity_of(h5, *group).fileno != identity_of(h5, file).fileno)
        throw UsageError(name, "{} is not a group of this file", parent)
            .with_hint("choose another name");
    }
    if (!has_link(h5, file, dataset_)) return;
    const std::optional<Id> old = find_object(h5, file, dataset_);
    if (old && h5->Iget_type(*old) != H5I_DATASET)
      throw UsageError(name, "this is a group, and is not replaced")
          .with_hint("choose another name");
    for (const fs::path& source : request_.info.sources) {
      const std::optional<Id> input = is_dataset_here(source)
                                          ? find_object(h5, file, Location::of(source).dataset)
                                          : std::nullopt;
      if (old && input && are_the_same(identity_of(h5, *input), identity_of(h5, *old)))
        fail_as_input(name, source);
    }
    if (!request_.options.overwrite) fail_as_existing(name);
  }

  Request request_;
  fs::path place_;
  std::string dataset_;
  OutputFile partial_;
  std::optional<File> existing_;
};

class Hdf5Sink final : public Sink {
 public:
  Hdf5Sink(Job& job, const Hdf5Output& output, const ArrayInfo& info, const SaveOptions& options,
           Index time)
      : job_(job),
        time_(time),
        output_(output),
        info_(info),
        chunk_(default_tile(info)),
        chunk_bytes_(volume(chunk_) * info.pixel_bytes()),
        coders_([this] { return ChunkCodec(job_.budget(), chunk_bytes_, size_of(info_.dtype)); }) {
    if (options.compression != Compression::none) codecs_ = {Codec::shuffle, Codec::zlib};
    if (!codecs_.empty() && size_of(info.dtype) == 1) codecs_ = {Codec::zlib};
    codecs_.push_back(Codec::fletcher32);
    ChunkCodec::claim(job.budget(), chunk_bytes_, job.threads());
    job.budget().reserve(kLibraryBytes + Grid(info.box(), chunk_).size() * kIndexBytesPerChunk);
  }

  Layout layout() const override {
    return {.tile = chunk_, .whole_tiles = true, .work_kind = encoding_work_kind(codecs_)};
  }

  void start() override {
    if (time_ == 0) output_.copy_existing(job_);
    if (!compresses(codecs_))
      require_space(output_.partial(), Grid(info_.box(), chunk_).size() * chunk_bytes_);
    warn_if_short_of_space(job_, output_.partial(), info_);
    writing(output_.partial().name(), [&](const LibraryLock& h5) {
      file_ = output_.open(h5, time_);
      if (time_ == 0) return create_dataset(h5);
      dataset_ = {h5, h5->Oopen(file_, output_.dataset().c_str(), H5P_DEFAULT)};
    });
  }

  void write(const View& pixels) override {
    const auto coder = coders_.acquire();
    const View chunk =
        info_.view(coder->input(chunk_bytes_).data(), Box::at(pixels.box.origin(), chunk_));
    if (chunk.box != pixels.box) zero_pixels(chunk);
    copy_pixels(pixels, chunk);
    const std::span<const std::byte> bytes = coder->encode(codecs_);
    job_.count(&Report::tiles_encoded);
    writing(output_.partial().name(), [&](const LibraryLock& h5) {
      h5.check(h5->Dwrite_chunk(dataset_, H5P_DEFAULT, 0,
                                dimensions(time_, pixels.box.origin(), 0).data(), bytes.size(),
                                bytes.data()));
    });
    const Index end = output_.partial().size();
    output_.partial().write_behind({end - std::ssize(bytes), end});
  }

  void finish() override {
    writing(output_.partial().name(), [&](const LibraryLock& h5) {
      dataset_.close(h5);
      h5.check(h5->Fflush(file_, H5F_SCOPE_LOCAL));
      file_.close(h5);
    });
  }

 private:
  std::vector<hsize_t> dimensions(Index time, const Extent& spatial, Index channels) const {
    std::vector<hsize_t> all(spatial.end() - info_.rank, spatial.end());
    if (info_.time.count > 1) all.insert(all.begin(), time);
    if (info_.channel_axis) all.push_back(channels);
    return all;
  }

  void create_dataset(const LibraryLock& h5) {
    const char* name = output_.dataset().c_str();
    if (has_link(h5, file_, name)) h5.check(h5->Ldelete(file_, name, H5P_DEFAULT));

    const Id link(h5, h5->Pcreate(*h5->link_creation));
    h5.check(h5->Pset_create_intermediate_group(link, 1));
    h5.check(h5->Pset_char_encoding(link, H5T_CSET_UTF8));
    const std::vector<hsize_t> shape = dimensions(info_.time.count, info_.extent, info_.channels);
    const auto rank = static_cast<int>(shape.size());
    const Id creation(h5, h5->Pcreate(*h5->dataset_creation));
    h5.check(h5->Pset_chunk(creation, rank, dimensions(1, chunk_, info_.channels).data()));
    for (const Codec codec : codecs_) {
      if (codec == Codec::shuffle) h5.check(h5->Pset_shuffle(creation));
      if (codec == Codec::zlib) h5.check(h5->Pset_deflate(creation, ChunkCodec::kZlibLevel));
      if (codec == Codec::fletcher32) h5.check(h5->Pset_fletcher32(creation));
    }
    const Id space(h5, h5->Screate_simple(rank, shape.data(), nullptr));

    dataset_ = {h5, h5->Dcreate2(file_, name, h5->type_for(info_.dtype), space, link, creation,
                                 H5P_DEFAULT)};
    write_attributes(h5, dataset_, info_);
  }

  Job& job_;
  Index time_;
  const Hdf5Output& output_;
  const ArrayInfo& info_;
  Extent chunk_;
  Index chunk_bytes_;
  std::vector<Codec> codecs_;
  ObjectPool<ChunkCodec> coders_;
  Id file_;
  Id dataset_;
};

std::unique_ptr<Sink> Hdf5Output::make_sink(Job& job, Index time) {
  return std::make_unique<Hdf5Sink>(job, *this, request_.info, request_.options, time);
}

}  // namespace

std::unique_ptr<Output> open_hdf5_output(const Output::Request& request) {
  return std::make_unique<Hdf5Output>(request);
}

}  // namespace tilewise
