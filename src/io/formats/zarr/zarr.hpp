#pragma once

#include "io/create.hpp"
#include "io/open.hpp"

namespace tilewise {

/// A Zarr has a file of one of these names.
inline constexpr std::string_view kZarrMarkerFiles[] = {"zarr.json", ".zarray", ".zgroup"};

/// Whether the folder is a group or an array of Zarr 2 or 3.
bool is_zarr(const std::filesystem::path& folder);
Source open_zarr(const std::filesystem::path& folder, const OpenOptions& options);

/// IMAGE for a path of the form IMAGE/labels/NAME, if that is a Zarr or is named as one. Else
/// empty.
std::filesystem::path image_labelled_by(const std::filesystem::path& path);

/// OME-Zarr 0.4, or a label image that follows the image in whose `labels` it lies.
std::unique_ptr<Output> open_zarr_output(const Output::Request& request);

}  // namespace tilewise
