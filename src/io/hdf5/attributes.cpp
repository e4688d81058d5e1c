#include "io/hdf5/attributes.hpp"

#include "core/fail.hpp"
#include "core/units.hpp"
#include "io/axis_names.hpp"
#include "io/json.hpp"
#include "io/limits.hpp"
#include "io/record.hpp"

namespace tilewise::hdf5 {
namespace {

constexpr const char* kLabels = "DIMENSION_LABELS";
constexpr const char* kSpacing = "element_size_um";
constexpr const char* kRecord = "tilewise";

struct Attribute {
  Id id;
  Id type;
  Index count = 0;
};

// Its count is 0 if it is missing, or has more values than any that we read.
Attribute find(const Turn& h5, hid_t dataset, const char* name) {
  if (h5->Aexists(dataset, name) <= 0) return {};
  Attribute found{{h5, h5->Aopen(dataset, name, H5P_DEFAULT)}};
  found.type = {h5, h5->Aget_type(found.id)};
  found.count = h5->Sget_simple_extent_npoints(Id(h5, h5->Aget_space(found.id)));
  if (found.count < 0 || found.count > kMostSides) found.count = 0;
  return found;
}

std::vector<std::string> read_words(const Turn& h5, hid_t dataset, const char* name) {
  const auto [id, type, count] = find(h5, dataset, name);
  if (count == 0 || h5->Tget_class(type) != H5T_STRING) return {};
  std::vector<std::string> words;
  if (h5->Tis_variable_str(type) > 0) {
    std::vector<char*> pointers(count);
    h5.check(h5->Aread(id, type, static_cast<void*>(pointers.data())));
    for (char* pointer : pointers) {
      words.emplace_back(pointer != nullptr ? pointer : "");
      h5->free_memory(pointer);
    }
  } else if (const auto size = static_cast<Index>(h5->Tget_size(type));
             count * size <= kLargestJson) {
    std::string all(count * size, '\0');
    h5.check(h5->Aread(id, type, all.data()));
    for (Index i = 0; i < count; ++i) {
      const std::string word = all.substr(i * size, size);
      words.push_back(word.substr(0, word.find('\0')));
    }
  }
  return words;
}

std::vector<std::string> ilastik_axes(const std::vector<std::string>& words) {
  std::vector<std::string> keys;
  try {
    const Json tags = parse_json(words.empty() ? "0" : words.front());
    for (const Json& axis : elements(member(tags, "axes")))
      keys.push_back(word_of(member(axis, "key")));
  } catch (const Error&) {
    return {};
  }
  return keys;
}

void write(const Turn& h5, hid_t dataset, const char* name, hid_t type, std::vector<hsize_t> shape,
           const void* values) {
  const Id space(h5, h5->Screate_simple(static_cast<int>(shape.size()), shape.data(), nullptr));
  const Id attribute(h5, h5->Acreate2(dataset, name, type, space, H5P_DEFAULT, H5P_DEFAULT));
  h5.check(h5->Awrite(attribute, type, values));
}

}  // namespace

std::string read_axes(const Turn& h5, hid_t dataset, std::span<const Index> shape) {
  std::vector<std::string> in_one_word = read_words(h5, dataset, "axes");
  if (in_one_word.size() == 1) {
    for (const char letter : std::exchange(in_one_word, {}).front().substr(0, kMostSides))
      in_one_word.emplace_back(1, letter);
  }
  for (const std::vector<std::string>& names :
       {read_words(h5, dataset, kLabels), ilastik_axes(read_words(h5, dataset, "axistags")),
        in_one_word}) {
    if (std::string letters = letters_for(names, shape); !letters.empty()) return letters;
  }
  return {};
}

void read_attributes(const Turn& h5, hid_t dataset, ArrayInfo& info) {
  const auto [id, type, count] = find(h5, dataset, kSpacing);
  std::vector<double> sizes(count);
  if (count >= info.rank && count <= 3 && h5->Aread(id, *h5->float64, sizes.data()) >= 0) {
    Triple spacing{};
    for (int a = info.first_axis(); a <= kX; ++a)
      spacing[a] = checked_spacing(sizes[count - 3 + a]);
    info.placement = Placement::on_stage(spacing);
  }
  for (const std::string& record : read_words(h5, dataset, kRecord)) apply_record(record, info);
}

void write_attributes(const Turn& h5, hid_t dataset, const ArrayInfo& info) {
  const Id words(h5, h5->Tcopy(*h5->characters));
  h5.check(h5->Tset_size(words, H5T_VARIABLE));
  constexpr std::array kLetters = {"z", "y", "x", "c"};
  std::vector<const char*> letters(&kLetters[info.first_axis()],
                                   &kLetters[info.first_axis()] + info.shape().size());
  if (info.time.count > 1) letters.insert(letters.begin(), "t");
  write(h5, dataset, kLabels, words, {letters.size()}, static_cast<const void*>(letters.data()));
  const std::string record = record_of(info, true);
  const char* start = record.c_str();
  write(h5, dataset, kRecord, words, {}, static_cast<const void*>(&start));

  // Its readers want three values even for an image.
  Triple sizes = info.spacing();
  if (info.rank == 2) sizes[kZ] = 1;
  if (std::ranges::min(sizes) > 0) write(h5, dataset, kSpacing, *h5->float64, {3}, sizes.data());
}

}  // namespace tilewise::hdf5
