// HDF5 has a global lock. So where our own codecs can decode a dataset, the library only lists its
// chunks, which DirectStore then reads in parallel. LibraryStore reads any other dataset through
// H5Dread.

#include "io/formats/hdf5/stores.hpp"

#include <numeric>

#include "base/parse.hpp"
#include "io/decode_errors.hpp"
#include "io/formats/hdf5/attributes.hpp"
#include "platform/sandbox.hpp"

namespace tilewise::hdf5 {
namespace {

constexpr Index kMostChunks = 50'000'000;
constexpr Index kPieceBytes = kMiB;  // For a dataset that has no chunks.

// Returns nothing unless the type is a standard integer or IEEE float without padding bits.
std::optional<StoredType> stored_type(const LibraryLock& h5, hid_t type) {
  const H5T_class_t family = h5->Tget_class(type);
  // h5py stores bool so.
  if (family == H5T_ENUM) return stored_type(h5, Id(h5, h5->Tget_super(type)));
  if (family != H5T_INTEGER && family != H5T_FLOAT) return std::nullopt;
  const auto bytes = static_cast<Index>(h5->Tget_size(type));
  const std::optional<DType> stored = pixel_type(family == H5T_FLOAT                   ? 'f'
                                                 : h5->Tget_sign(type) == H5T_SGN_NONE ? 'u'
                                                                                       : 'i',
                                                 bytes);
  const size_t usual_bias = bytes == 2 ? 15 : bytes == 4 ? 127 : 1023;
  const bool usual = std::cmp_equal(h5->Tget_precision(type), 8 * bytes) &&
                     (family != H5T_FLOAT || h5->Tget_ebias(type) == usual_bias);
  if (!usual || !stored) return std::nullopt;
  return StoredType{*stored, h5->Tget_order(type) == H5T_ORDER_BE};
}

// Like `stored_type`, but honours netCDF's _Unsigned attribute.
std::optional<StoredType> value_type(const LibraryLock& h5, hid_t dataset, hid_t type) {
  std::optional<StoredType> value = stored_type(h5, type);
  if (value && kind_of(value->stored) == 'i' && is_marked_unsigned(h5, dataset))
    value->stored = pixel_type('u', value->bytes()).value();
  return value;
}

struct Filters {
  std::vector<Codec> codecs;
  std::vector<std::string> others;  // The filters that only the library decodes.
};

// In a dataset that can grow only along a later axis, the library lists chunks under wrong
// positions.
bool has_listed_chunks(const LibraryLock& h5, const Dataset& dataset) {
  if (h5->Pget_layout(dataset.creation) != H5D_CHUNKED) return false;
  H5D_chunk_index_t index{};
  h5.check(h5->Dget_chunk_index_type(dataset.id, &index));
  std::vector<hsize_t> most(dataset.shape.size());
  h5.check(h5->Sget_simple_extent_dims(Id(h5, h5->Dget_space(dataset.id)), nullptr, most.data()));
  return index != H5D_CHUNK_IDX_EARRAY || most.front() == H5S_UNLIMITED;
}

Filters filters_of(const LibraryLock& h5, const Dataset& dataset, bool ours_may_decode) {
  constexpr std::pair<H5Z_filter_t, Codec> kKnown[] = {{H5Z_FILTER_DEFLATE, Codec::zlib},
                                                       {H5Z_FILTER_SHUFFLE, Codec::shuffle},
                                                       {H5Z_FILTER_FLETCHER32, Codec::fletcher32},
                                                       {32000, Codec::lzf},
                                                       {32001, Codec::blosc},
                                                       {32015, Codec::zstd}};
  Filters filters;
  for (int i = 0; i < h5->Pget_nfilters(dataset.creation); ++i) {
    std::array<char, 32> label{};
    const H5Z_filter_t number = h5.check(h5->Pget_filter2(
        dataset.creation, i, nullptr, nullptr, nullptr, label.size(), label.data(), nullptr));
    const auto* known = std::ranges::find(kKnown, number, &std::pair<H5Z_filter_t, Codec>::first);
    if (known != std::end(kKnown) && ours_may_decode) {
      filters.codecs.push_back(known->second);
    } else if (h5.tolerate(h5->Zfilter_avail(number)) > 0) {
      filters.others.emplace_back(label.data());
    } else {
      throw Unreadable(dataset.name, "HDF5's filter {} is not supported", number)
          .with_hint("save it with gzip");
    }
  }
  return filters;
}

class DirectStore final : public ChunkStore {
 public:
  explicit DirectStore(SharedFile file) : file_(std::move(file)) {}

  void list_chunks(const LibraryLock& h5, hid_t dataset) {
    const auto add = [](const hsize_t* origin, unsigned skipped, haddr_t address, hsize_t length,
                        void* data) {
      auto& self = *static_cast<DirectStore*>(data);
      std::vector<Index> position(self.shape.size());
      for (size_t i = 0; i < position.size(); ++i) {
        if (std::cmp_greater_equal(origin[i], self.shape[i])) return 0;  // The dataset has shrunk.
        position[i] = static_cast<Index>(origin[i]) / self.chunk[i];
      }
      self.chunks_.push_back({self.number_of(position),
                              static_cast<Index>(address & (INT64_MAX / 2)),
                              static_cast<uint32_t>(length), skipped});
      return std::ssize(self.chunks_) > kMostChunks ? 1 : 0;
    };
    if (h5.check(h5->Dchunk_iter(dataset, H5P_DEFAULT, add, this)) > 0) {
      throw Unreadable(name, "it has over {} chunks, which is the limit", kMostChunks)
          .with_hint("save it with larger ones");
    }
    chunks_.shrink_to_fit();
    std::ranges::sort(chunks_, {}, &Entry::number);
  }

  const std::byte* load(std::span<const Index> position, Scratch& scratch) const override {
    const uint64_t number = number_of(position);
    const auto entry = std::ranges::lower_bound(chunks_, number, {}, &Entry::number);
    if (entry == chunks_.end() || entry->number != number) return nullptr;
    if (file_->read_some(entry->offset, scratch.coder.input(entry->length)) < entry->length)
      throw InputError("it lies past the end of the file");
    std::vector<Codec> applied;
    for (size_t i = 0; i < codecs.size(); ++i) {
      if ((entry->skipped >> i & 1) == 0) applied.push_back(codecs[i]);
    }
    return scratch.coder.decode(applied).data();
  }

  Index held_bytes() const override {
    return kLibraryBytes + std::ssize(chunks_) * Index{sizeof(Entry)};
  }

 private:
  struct Entry {
    uint64_t number;
    Index offset;
    uint32_t length;
    uint32_t skipped;  // A bit for each filter that was not applied.
  };

  uint64_t number_of(std::span<const Index> position) const {
    uint64_t number = 0;
    for (size_t i = 0; i < position.size(); ++i)
      number = number * ceil_div(shape[i], chunk[i]) + position[i];
    return number;
  }

  SharedFile file_;
  std::vector<Entry> chunks_;
};

// Opens the file for each chunk, so that no HDF5 state has to survive a fork.
class LibraryStore final : public ChunkStore {
 public:
  explicit LibraryStore(const Dataset& dataset)
      : file_(std::filesystem::absolute(dataset.named->name())), path_(dataset.path) {}

  const std::byte* load(std::span<const Index> position, Scratch& scratch) const override {
    const auto rank = static_cast<int>(shape.size());
    const std::vector<hsize_t> whole(chunk.begin(), chunk.end());
    const std::vector<hsize_t> zero(rank);
    std::vector<hsize_t> start(rank);
    std::vector<hsize_t> count(rank);
    for (int i = 0; i < rank; ++i) {
      start[i] = position[i] * chunk[i];
      count[i] = std::min(chunk[i], shape[i] - position[i] * chunk[i]);
    }
    const LibraryLock h5;
    const Id dataset(h5, h5->Oopen(open_file(h5, file_, Mode::read), path_.c_str(), H5P_DEFAULT));
    const Id in_file(h5, h5->Dget_space(dataset));
    const Id in_memory(h5, h5->Screate_simple(rank, whole.data(), nullptr));
    const Id native = native_type(h5, dataset);
    if (h5->Sget_simple_extent_ndims(in_file) != rank || value_type(h5, dataset, native) != type)
      throw InputError("the file has changed");
    h5.check(h5->Sselect_hyperslab(in_file, H5S_SELECT_SET, start.data(), nullptr, count.data(),
                                   nullptr));
    h5.check(h5->Sselect_hyperslab(in_memory, H5S_SELECT_SET, zero.data(), nullptr, count.data(),
                                   nullptr));
    std::byte* samples = scratch.coder.input(chunk_bytes()).data();
    h5.check(h5->Dread(dataset, native, in_memory, in_file, H5P_DEFAULT, samples));
    return samples;
  }

  Index held_bytes() const override { return kLibraryBytes + 3 * chunk_bytes(); }

  static Id native_type(const LibraryLock& h5, hid_t dataset) {
    return {h5, h5->Tget_native_type(Id(h5, h5->Dget_type(dataset)), H5T_DIR_ASCEND)};
  }

 private:
  std::string file_;
  std::string path_;
};

// The library decodes the whole of each chunk that a piece of a virtual dataset touches.
std::vector<hsize_t> chunk_of_source(const LibraryLock& h5, const Dataset& dataset) {
  std::error_code ignored;
  if (dataset.parts.empty() || !std::filesystem::exists(dataset.parts.front(), ignored)) return {};
  const std::optional<Id> part =
      find_dataset(h5, open_file(h5, dataset.parts.front(), Mode::read),
                   get_name(h5, h5->Pget_virtual_dsetname, dataset.creation, 0));
  if (!part) return {};
  std::vector<hsize_t> dims(dataset.shape.size());
  const auto rank = static_cast<int>(dims.size());
  const int found = h5->Pget_chunk(Id(h5, h5->Dget_create_plist(*part)), rank, dims.data());
  if (found < 1 || found > rank) return {};
  dims.resize(found);
  dims.insert(dims.begin(), rank - found, 1);
  return dims;
}

std::vector<Index> chunk_of(const LibraryLock& h5, const Dataset& dataset, Index sample_bytes) {
  const auto is_over_a_piece = [&](const std::vector<hsize_t>& sides) {
    return std::accumulate(sides.begin(), sides.end(), static_cast<double>(sample_bytes),
                           std::multiplies<double>{}) > kPieceBytes;
  };
  std::vector<hsize_t> dims(dataset.shape.begin(), dataset.shape.end());
  if (h5->Pget_layout(dataset.creation) == H5D_CHUNKED) {
    h5.check(h5->Pget_chunk(dataset.creation, static_cast<int>(dims.size()), dims.data()));
  } else if (const auto of_source = chunk_of_source(h5, dataset); is_over_a_piece(of_source)) {
    dims = of_source;
  } else {
    while (is_over_a_piece(dims)) {
      hsize_t& longest = *std::ranges::max_element(dims);
      longest -= longest / 2;
    }
  }
  return {dims.begin(), dims.end()};
}

// The places where the library looks for a source's file, in its order.
std::vector<std::filesystem::path> source_search_paths(const std::filesystem::path& holder,
                                                       std::filesystem::path name) {
  if (name == ".") return {holder};
  std::vector<std::filesystem::path> places;
  if (name.is_absolute()) places.push_back(std::exchange(name, name.filename()));
  if (const char* prefixes = std::getenv("HDF5_VDS_PREFIX")) {
    for (const std::string_view prefix : split(prefixes, ':')) places.push_back(prefix / name);
  }
  places.push_back(holder.parent_path() / name);
  places.push_back(name);
  return places;
}

class SourceCheck {
 public:
  SourceCheck(const LibraryLock& h5, std::string subject) : h5_(h5), subject_(std::move(subject)) {}

  void check(hid_t dataset, int depth) {
    constexpr int kDeepest = 16;
    const Id creation(h5_, h5_->Dget_create_plist(dataset));
    if (h5_->Pget_layout(creation) != H5D_VIRTUAL) return;
    if (depth > kDeepest) throw InputError("a virtual dataset is its own source");
    size_t count = 0;
    h5_.check(h5_->Pget_virtual_count(creation, &count));
    const std::string holder = get_name(h5_, h5_->Fget_name, dataset);
    for (size_t i = 0; i < count; ++i) {
      const std::string file = get_name(h5_, h5_->Pget_virtual_filename, creation, i);
      const std::string path = get_name(h5_, h5_->Pget_virtual_dsetname, creation, i);
      // A pattern stands for as many sources as exist, and those give the dataset its size.
      if ((file + path).find('%') != std::string::npos || checked_.contains({holder, file, path}))
        continue;
      check(open_source_dataset(holder, file, path), depth + 1);
      checked_.insert({holder, file, path});
    }
  }

 private:
  Id open_source_dataset(const std::string& holder, const std::string& file,
                         const std::string& path) const {
    for (const std::filesystem::path& place : source_search_paths(holder, file)) {
      if (std::error_code ignored; !std::filesystem::is_regular_file(place, ignored)) continue;
      if (auto found = find_dataset(h5_, open_file(h5_, place, Mode::read), path))
        return std::move(*found);
      break;
    }
    std::string source = text("{}:{}", file == "." ? holder : file, path);
    std::ranges::replace(source, '\n', ' ');
    throw Unreadable(subject_, "this virtual dataset's source {} is missing", source)
        .with_hint("put it back, or pass {} to read the fill value there", option("skip-damaged"));
  }

  const LibraryLock& h5_;
  std::string subject_;
  std::set<std::array<std::string, 3>> checked_;
};

}  // namespace

std::optional<Id> parent_of(const LibraryLock& h5, hid_t root, const Dataset& dataset) {
  return find_object(h5, root,
                     dataset.path.substr(0, std::max<size_t>(dataset.path.rfind('/'), 1)));
}

void refuse_unless_raw(const Dataset& dataset, std::string_view meaning) {
  refuse_format(dataset.name, meaning,
                message("convert it to TIFF or GeoTIFF, or pass {} for the stored values alone",
                        option("raw")));
}

void check_virtual_sources(const LibraryLock& h5, const Dataset& dataset) {
  SourceCheck(h5, dataset.name).check(dataset.id, 0);
}

Dataset::Dataset(const LibraryLock& h5, Id opened, SharedFile through, std::string within)
    : id(std::move(opened)),
      creation(h5, h5->Dget_create_plist(id)),
      named(std::move(through)),
      path(std::move(within)),
      name(text("{}:{}", named->name(), path)),
      file(named),
      type(value_type(h5, id, Id(h5, h5->Dget_type(id)))) {
  if (Sandbox::current() != nullptr &&
      (h5->Pget_layout(creation) == H5D_VIRTUAL || h5->Pget_external_count(creation) != 0))
    Sandbox::refuse(name, "its values are stored in other datasets or files");
  const Id space(h5, h5->Dget_space(id));
  std::vector<hsize_t> dims(h5.check(h5->Sget_simple_extent_ndims(space)));
  h5.check(h5->Sget_simple_extent_dims(space, dims.data(), nullptr));
  for (const hsize_t side : dims)
    shape.push_back(static_cast<Index>(std::min<hsize_t>(side, INT64_MAX / 2)));
  if (shape.empty()) shape = {1};  // A scalar, such as a label.

  const std::string holder = get_name(h5, h5->Fget_name, id);
  if (holder != named->name()) file = open_shared(holder);

  size_t count = 0;
  if (h5->Pget_layout(creation) == H5D_VIRTUAL) h5.check(h5->Pget_virtual_count(creation, &count));
  for (size_t i = 0; i < count; ++i) {
    const std::string part = get_name(h5, h5->Pget_virtual_filename, creation, i);
    parts.push_back(part == "." ? holder
                                : (std::filesystem::path(holder).parent_path() / part).string());
  }
}

std::pair<std::shared_ptr<const ChunkStore>, std::string> open_store(const LibraryLock& h5,
                                                                     const Dataset& dataset) {
  const bool listed = dataset.type && has_listed_chunks(h5, dataset);
  const Filters filters = filters_of(h5, dataset, listed);
  const bool direct = listed && filters.others.empty();
  const std::optional<StoredType> type =
      direct ? dataset.type : value_type(h5, dataset.id, LibraryStore::native_type(h5, dataset.id));
  if (!type)
    throw Unreadable(dataset.name, "its type is not supported")
        .with_hint("save integers or floats");

  const auto describe = [&](ChunkStore& store) {
    store.name = dataset.name;
    store.shape = dataset.shape;
    store.type = *type;
    store.chunk = chunk_of(h5, dataset, type->bytes());
    store.lay_out();
  };
  if (!direct) {
    const auto store = std::make_shared<LibraryStore>(dataset);
    describe(*store);
    return {store, filters.others.empty() ? name_of(filters.codecs) : join(filters.others, " + ")};
  }
  const auto store = std::make_shared<DirectStore>(dataset.file);
  describe(*store);
  store->codecs = filters.codecs;
  if (h5.tolerate(h5->Pget_fill_value(dataset.creation, *h5->float64, &store->fill)) < 0)
    store->fill = 0;
  if (store->fill < 0 && kind_of(type->stored) == 'u') store->fill += highest_of(type->dtype()) + 1;
  store->list_chunks(h5, dataset.id);
  return {store, name_of(filters.codecs)};
}

}  // namespace tilewise::hdf5
