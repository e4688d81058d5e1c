#pragma once

#include "io/open.hpp"
#include "transform/lazy_image.hpp"

// Arrays in .npy and HDF5 files seldom name their axes. These functions infer them from the shapes.

namespace tilewise {

inline LazyImage open_image(const std::filesystem::path& path, const OpenOptions& options) {
  return LazyImage(open_source(path, options).levels);
}

/// Returns the axes of one image. Up to four channels may be first or last. Fails if the shape is
/// ambiguous, unless `model_input` decides: it is a model file's input shape, with 0 for a dynamic
/// dimension.
std::string axes_for(std::span<const Index> shape, std::span<const Index> model_input);
/// Where the file leaves its axes ambiguous, `model_input` may settle them.
LazyImage open_example(const std::filesystem::path& path, OpenOptions options,
                       std::span<const Index> model_input);
/// Returns the axes of a mask of this shape for such an image.
std::string mask_axes_for(std::span<const Index> shape, const ArrayInfo& image);

/// Opens a mask. A palette image gives its indices. Axes that the file does not name follow the
/// image. `time` chooses among several time points. If the file has a scale factor, the result also
/// keeps the unscaled values.
LazyImage open_mask(const std::filesystem::path& path, const ArrayInfo& image,
                    std::optional<Index> time);

struct Numbers {
  std::vector<float> values;
  bool are_integers = false;
};
/// Reads all values of a 1-D or 2-D array.
Numbers read_numbers(const std::filesystem::path& path, size_t axes, const Resources& resources);

}  // namespace tilewise
