#pragma once

#include <filesystem>
#include <set>

#include "array/array_info.hpp"
#include "io/codecs/codecs.hpp"
#include "io/text/json.hpp"
#include "io/write/pyramid_sink.hpp"

// The metadata of the OME-Zarr that we write. Each channel and time point has chunks of its own.

namespace tilewise::zarr {

/// How an output's arrays are arranged.
struct ArrayLayout {
  struct Dataset {
    int level;      ///< A level of the PyramidShape.
    Extent extent;  ///< At most the extent of that level.
  };

  /// Returns the layout of a stand-alone image: Zarr 2, channels first, and every level.
  static ArrayLayout of(const ArrayInfo& info, const PyramidShape& shape);

  /// Returns a value for each axis, in the order of `letters`.
  template <class T>
  std::vector<T> per_axis(const T& time, const T& channel, const std::array<T, 3>& spatial) const {
    std::vector<T> values;
    for (const char letter : letters) {
      const size_t a = std::string_view("zyx").find(letter);
      values.push_back(a < spatial.size() ? spatial[a] : letter == 't' ? time : channel);
    }
    return values;
  }

  std::string chunk_key(size_t dataset, Index time, Index channel, const Point& position) const;
  /// Returns a view of one chunk's samples, which are stored in the axis order of `letters`.
  View chunk_view(void* samples, DType dtype, const Box& box) const;

  int version = 2;  ///< The Zarr format's version.
  std::string letters;
  std::vector<std::string> names;  ///< The axes' names, for Zarr 3.
  std::vector<Dataset> datasets;   ///< Each is in the folder of its number.
};

/// JSON files, each with its name.
using MetadataFiles = std::vector<std::pair<std::string, Json>>;

/// Returns Zarr's `fill_value`, which unwritten chunks hold.
double fill_of(const ArrayInfo& info);

MetadataFiles describe_group(int version, const Json& attributes);
MetadataFiles describe_arrays(const ArrayInfo& info, const ArrayLayout& layout, const Extent& chunk,
                              std::span<const Codec> codecs);
/// A dataset's scale and translation. `base` is the map of level 0, which only scales and shifts.
Json describe_level(const ArrayLayout& layout, size_t dataset, const Affine& base,
                    const TimeAxis& time);
/// The attributes of OME-Zarr 0.4. `ranges` are those of each channel in the smallest level, for
/// viewers to show.
Json describe_image(const ArrayInfo& info, const ArrayLayout& layout,
                    std::span<const std::pair<double, double>> ranges);

/// Fails, naming it, if the folder holds anything but one image: its metadata, its levels and their
/// chunks. Replacing the folder would delete that too.
void check_holds_one_image(const std::filesystem::path& folder);

// OME's `image-label`, which gives each label value a colour and properties.

/// No more values than this are listed. Viewers then choose the colours.
inline constexpr size_t kMaxListedLabels = 4096;

/// Reads the classes' colours and names into `info`.
void read_image_label(const Json& image_label, ArrayInfo& info);

/// The `colors` and `properties` of these values, and of the classes that have a name or a colour.
Json describe_labels(const ArrayInfo& info, std::set<Index> values);

}  // namespace tilewise::zarr
