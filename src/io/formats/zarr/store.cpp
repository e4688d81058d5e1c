// Reads the chunks of a Zarr 2 or 3 array. A chunk is a file, or a range in a shard, whose index
// holds an offset and a length for each chunk.

#include <charconv>
#include <numeric>

#include "io/decode_errors.hpp"
#include "io/formats/zarr/node.hpp"
#include "io/limits.hpp"
#include "platform/file.hpp"

namespace tilewise::zarr {
namespace {

constexpr Index kIndexEntryBytes = 16;
constexpr Index kChecksumBytes = 4;
constexpr size_t kMostCodecs = 16;

std::vector<Index> dims_of(const Json& array) {
  std::vector<Index> dims;
  for (const double dim : numbers_of(array)) {
    if (dim < 0 || dim > 0x1p62 || dim != std::floor(dim))
      throw InputError("it has a dimension of {}", dim);
    dims.push_back(static_cast<Index>(dim));
  }
  if (std::ssize(dims) > kMaxRank) throw InputError("it has over {} axes", kMaxRank);
  return dims;
}

// Zarr 3 may give a name alone, or one with a configuration.
std::string name_in(const Json& part) {
  return part.is_string() ? string_of(part)
                          : string_of(member(part, "name")) + string_of(member(part, "id"));
}

const Json& setting(const Json& part, std::string_view key) {
  return member(part.contains("configuration") ? member(part, "configuration") : part, key);
}

std::optional<StoredType> type_named(const std::string& name) {
  const auto found = std::ranges::find(kPixelTypeNames, name);
  if (found != kPixelTypeNames.end())
    return StoredType{static_cast<DType>(found - kPixelTypeNames.begin())};
  return name == "bool" ? std::optional(StoredType{}) : std::nullopt;
}

class Store final : public ChunkStore {
 public:
  explicit Store(const Node& node) : folder_(std::filesystem::absolute(node.folder)) {
    name = node.folder.string();
    shape = dims_of(member(node.array, "shape"));
    order_.resize(shape.size());
    std::iota(order_.begin(), order_.end(), 0);
    if (node.version == 2) read_version_2(node.array);
    if (node.version == 3) read_version_3(node.array);
    lay_out(order_);
    read_fill(member(node.array, "fill_value"));
    if (!shard_.empty()) divide_shards();
  }

  bool is_sharded() const { return !shard_.empty(); }

  const std::byte* load(std::span<const Index> position, Scratch& scratch) const override {
    std::vector<Index> outer(position.begin(), position.end());
    Index inner = 0;
    for (size_t i = 0; i < shard_.size(); ++i) {
      inner = inner * shard_[i] + position[i] % shard_[i];
      outer[i] /= shard_[i];
    }
    const std::optional<File> file = open_chunk(outer);
    if (!file) return nullptr;
    const std::optional<Interval> span =
        is_sharded() ? find_in_shard(*file, inner, scratch) : Interval{0, file->size()};
    if (!span) return nullptr;
    file->read(span->begin, scratch.coder.input(span->size()));
    return scratch.coder.decode(codecs).data();
  }

  // For many chunks, listing the files that exist is quicker than examining each name.
  void watch(std::span<const Interval> positions, InputWatch& watch) const override {
    constexpr double kMostNamed = 4096;
    std::vector<Interval> files(positions.begin(), positions.end());
    for (size_t i = 0; i < shard_.size(); ++i)
      files[i] = {files[i].begin / shard_[i], ceil_div(files[i].end, shard_[i])};
    double count = 1;
    std::string part;
    for (const Interval range : files) {
      count *= static_cast<double>(range.size());
      part += text("{}:{} ", range.begin, range.end);
    }
    if (count > kMostNamed) return watch.add_tree(folder_);
    watch.add(folder_, part, [store = *this, files, count] {
      FileFingerprint fingerprint;
      std::vector<Index> position(files.size());
      for (Index number = 0; number < static_cast<Index>(count); ++number) {
        for (Index i = 0, rest = number; i < std::ssize(files); rest /= files[i++].size())
          position[i] = files[i].begin + rest % files[i].size();
        for (const char* separator : {"/", "."})
          fingerprint.add(store.chunk_path(position, separator));
      }
      return fingerprint;
    });
  }

 private:
  std::filesystem::path chunk_path(std::span<const Index> position,
                                   std::string_view separator) const {
    return folder_ / ((has_prefix_ ? text("c{}", separator) : "") + join(position, separator));
  }

  // Older writers nest their chunks without saying so, and a missing chunk would read as the fill.
  std::optional<File> open_chunk(std::span<const Index> position) const {
    std::optional<File> file = File::open_briefly(chunk_path(position, separator_));
    if (file) return file;
    return File::open_briefly(chunk_path(position, separator_ == "/" ? "." : "/"));
  }

  [[noreturn]] void refuse(std::string_view what, const Json& which) const {
    throw Unreadable(name, "Zarr with the {} {} is not supported", what,
                     to_text(which).substr(0, 60))
        .with_hint("save it without");
  }

  void add_codec(const Json& codec) {
    constexpr std::pair<std::string_view, Codec> kKnown[] = {
        {"zlib", Codec::zlib},     {"gzip", Codec::gzip},
        {"zstd", Codec::zstd},     {"blosc", Codec::blosc},
        {"lz4", Codec::lz4},       {"shuffle", Codec::shuffle},
        {"crc32c", Codec::crc32c}, {"fletcher32", Codec::fletcher32}};
    const std::string full = name_in(codec);
    const auto* known = std::ranges::find(kKnown, full.substr(full.find('.') + 1),
                                          &std::pair<std::string_view, Codec>::first);
    if (known == std::end(kKnown) || codecs.size() == kMostCodecs) refuse("codec", full);
    if (known->second == Codec::shuffle && setting(codec, "elementsize") != type.bytes())
      refuse("codec", codec);
    codecs.push_back(known->second);
  }

  void read_version_2(const Json& array) {
    const std::optional<StoredType> stored =
        StoredType::from_numpy(string_of(member(array, "dtype")));
    if (!stored) refuse("type", member(array, "dtype"));
    type = *stored;
    chunk = dims_of(member(array, "chunks"));
    if (string_of(member(array, "order")) == "F") std::ranges::reverse(order_);
    separator_ = string_of(member(array, "dimension_separator")) == "/" ? "/" : ".";
    for (const Json& filter : elements(member(array, "filters"))) add_codec(filter);
    if (!member(array, "compressor").is_null()) add_codec(member(array, "compressor"));
  }

  void read_version_3(const Json& array) {
    const std::string full = name_in(member(array, "data_type"));
    const std::optional<StoredType> stored = type_named(full);
    if (!stored) refuse("type", full);
    type = *stored;

    const Json& grid = member(array, "chunk_grid");
    if (name_in(grid) != "regular") refuse("chunk grid", name_in(grid));
    chunk = dims_of(setting(grid, "chunk_shape"));
    const Json& keys = member(array, "chunk_key_encoding");
    const bool old_keys = name_in(keys) == "v2";
    if (!old_keys && name_in(keys) != "default") refuse("key encoding", name_in(keys));
    const std::string separator = string_of(setting(keys, "separator"));
    separator_ = separator == "." || (old_keys && separator != "/") ? "." : "/";
    has_prefix_ = !old_keys;
    for (const Json& entry : elements(member(array, "storage_transformers")))
      refuse("transformer", entry);
    read_codecs(member(array, "codecs"));
  }

  void read_codecs(const Json& list) {
    for (const Json& codec : elements(list)) {
      const std::string kind = name_in(codec);
      if (kind == "bytes") {
        type.swapped = string_of(setting(codec, "endian")) == "big";
      } else if (kind == "transpose") {
        std::vector<Index> order = dims_of(setting(codec, "order"));
        if (!std::ranges::is_permutation(order, order_)) refuse("codec", codec);
        for (Index& dim : order) dim = order_[dim];
        order_ = std::move(order);
      } else if (kind == "sharding_indexed" && elements(list).size() == 1 && !is_sharded()) {
        read_sharding(codec);
      } else {
        add_codec(codec);
      }
    }
  }

  void read_sharding(const Json& codec) {
    shard_ = std::exchange(chunk, dims_of(setting(codec, "chunk_shape")));
    if (shard_.empty()) throw InputError("its shards have no shape");
    index_is_first_ = string_of(setting(codec, "index_location")) == "start";
    for (const Json& entry : elements(setting(codec, "index_codecs"))) {
      const bool sums = name_in(entry) == "crc32c" && !index_has_checksum_;
      if (!sums && (name_in(entry) != "bytes" || string_of(setting(entry, "endian")) == "big"))
        refuse("index codec", entry);
      index_has_checksum_ = index_has_checksum_ || sums;
    }
    read_codecs(setting(codec, "codecs"));
  }

  // Converts `shard_` from pixels to chunks.
  void divide_shards() {
    double entries = 1;
    for (size_t i = 0; i < shard_.size(); ++i) {
      if (shard_.size() != chunk.size() || shard_[i] < 1 || shard_[i] % chunk[i] != 0)
        throw InputError("its chunks do not divide its shards");
      entries *= static_cast<double>(shard_[i] /= chunk[i]);
    }
    check_chunk_bytes(entries * kIndexEntryBytes, name);
    index_bytes_ = static_cast<Index>(entries) * kIndexEntryBytes;
  }

  // A float may be given as its bits.
  void read_fill(const Json& value) {
    fill = number_of(value, 0);
    const std::string word = string_of(value);
    if (!word.starts_with("0x") || !is_float(type.stored)) return;
    uint64_t bits = 0;
    std::from_chars(word.data() + 2, word.data() + word.size(), bits, 16);
    const DType dtype = type.dtype();
    const Box one = Box::of({1, 1, 1});
    convert_pixels(View::dense(&bits, dtype, 1, one), View::dense(&fill, DType::f64, 1, one));
  }

  std::optional<Interval> find_in_shard(const File& file, Index number, Scratch& scratch) const {
    const Index size = file.size();
    const Index with_sum = index_bytes_ + (index_has_checksum_ ? kChecksumBytes : 0);
    if (size < with_sum) throw InputError("its shard is shorter than its index");
    const Index start = index_is_first_ ? 0 : size - with_sum;
    if (index_has_checksum_) check_index(file, start, scratch);
    std::array<Index, 2> entry{};
    file.read(start + number * kIndexEntryBytes, bytes_at(entry.data(), kIndexEntryBytes));
    const auto [offset, length] = entry;
    if (offset == -1 && length == -1) return std::nullopt;
    if (offset < 0 || length < 0 || length > size - offset)
      throw InputError("it lies outside its shard");
    return Interval{offset, offset + length};
  }

  // Verifies a shard's index once. The set of verified shards is cleared when it grows large.
  void check_index(const File& file, Index start, Scratch& scratch) const {
    constexpr size_t kMostRemembered = 1024;
    if (scratch.checked.contains(file.name())) return;
    uint32_t sum = 0;
    const Index block = encoded_bound(chunk_bytes());
    for (Index done = 0; done < index_bytes_; done += block) {
      const std::span<std::byte> bytes = scratch.coder.input(std::min(block, index_bytes_ - done));
      file.read(start + done, bytes);
      sum = crc32c_of(bytes, sum);
    }
    uint32_t stated = 0;
    file.read(start + index_bytes_, bytes_at(&stated, kChecksumBytes));
    if (sum != stated) throw InputError("its shard's index has the wrong checksum");
    if (scratch.checked.size() == kMostRemembered) scratch.checked.clear();
    scratch.checked.insert(file.name());
  }

  std::filesystem::path folder_;
  std::vector<Index> order_;  // The order of a chunk's dimensions, slowest first.
  bool has_prefix_ = false;
  std::string separator_;
  std::vector<Index> shard_;  // Empty if each chunk is a file.
  Index index_bytes_ = 0;
  bool index_is_first_ = false;
  bool index_has_checksum_ = false;
};

}  // namespace

std::pair<std::shared_ptr<const ChunkStore>, std::string> open_store(const Node& node) {
  if (!node.is_array()) throw InputError("{} is not an array", node.folder.filename().string());
  const auto store = std::make_shared<const Store>(node);
  return {store, name_of(store->codecs) + (store->is_sharded() ? ", in shards" : "")};
}

}  // namespace tilewise::zarr
