#pragma once

#include <optional>

#include "array/sink.hpp"
#include "io/create.hpp"
#include "io/open.hpp"

// How each file format is opened and created. `io/open` and `io/create` choose among them.

namespace tilewise {

/// TIFF, BigTIFF, and the formats that are built on them.
Source open_tiff(const SharedFile& file, const OpenOptions& options);

/// The XML file that describes a set of OME-TIFFs.
bool is_ome_companion(const File& file);
Source open_ome_companion(const File& file, const OpenOptions& options);

/// Keeps libtiff from printing when OpenSlide uses it. This holds for the whole process.
void silence_libtiff();

/// A tiled pyramid. An image's levels are top-level directories, and a volume's are SubIFDs.
SinkMaker tiff_writer(const ArrayInfo& info, const File& file, const SaveOptions& options);
/// A tiled pyramid whose levels are SubIFDs, with a page for each plane and channel. RGB shares one
/// page.
SinkMaker ome_tiff_writer(const ArrayInfo& info, const File& file, const SaveOptions& options);

/// A Zarr has a file of one of these names.
inline constexpr std::string_view kZarrMarkerFiles[] = {"zarr.json", ".zarray", ".zgroup"};

/// Whether the folder is a group or an array of Zarr 2 or 3.
bool is_zarr(const std::filesystem::path& folder);
Source open_zarr(const std::filesystem::path& folder, const OpenOptions& options);

/// Returns IMAGE for a path of the form IMAGE/labels/NAME, if IMAGE is a Zarr or is named like one.
/// Otherwise returns an empty path.
std::filesystem::path image_labelled_by(const std::filesystem::path& path);

/// Writes OME-Zarr 0.4, or for a path IMAGE/labels/NAME, a label image with IMAGE's versions and
/// axes.
std::unique_ptr<Output> open_zarr_output(const Output::Request& request);

// The HDF5 library reads and writes the metadata. We encode and decode chunks, in parallel.

bool is_hdf5(const File& file);
/// With no name for the dataset, the file must hold only one image.
Source open_hdf5(const SharedFile& file, const std::string& dataset, const OpenOptions& options);

/// Writes to a copy of the file, if that exists, so that its other datasets survive.
std::unique_ptr<Output> open_hdf5_output(const Output::Request& request);

/// NIfTI-1 and 2, gzipped or not, in one file or as the header of a pair.
bool is_nifti(const File& file);
Source open_nifti(const SharedFile& file, const OpenOptions& options);

SinkMaker nifti_writer(const ArrayInfo& info, const File& file, const SaveOptions& options);
SinkMaker gzipped_nifti_writer(const ArrayInfo& info, const File& file, const SaveOptions& options);

// The slides that OpenSlide reads for us. Only `open_slide` loads it.

/// Whether a file that is in none of our own formats begins as some vendor's slide does.
bool may_be_slide(const File& file);
/// Whether the file is the thumbnail that stands for a MIRAX (.mrxs) slide in a folder beside it.
bool has_slide_folder(const std::filesystem::path& path);
std::optional<std::filesystem::path> find_dicom_in(const std::filesystem::path& folder);

/// The background is white, unless the slide states another or is `fluorescent`.
Source open_slide(const std::filesystem::path& path, const OpenOptions& options,
                  bool fluorescent = false);

Source open_jpeg(const SharedFile& file, const OpenOptions& options);
std::unique_ptr<Sink> make_jpeg_sink(Job& job, const ArrayInfo& info, const File& file,
                                     const SaveOptions& options);

/// Fails, naming `file`, unless JPEG can hold these pixels.
void check_jpeg(const ArrayInfo& info, std::string_view file);

Source open_png(const SharedFile& file, const OpenOptions& options);
std::unique_ptr<Sink> make_png_sink(Job& job, const ArrayInfo& info, const File& file,
                                    const SaveOptions& options);

Source open_npy(const SharedFile& file, const OpenOptions& options);
std::unique_ptr<Sink> make_npy_sink(Job& job, const ArrayInfo& info, const File& file,
                                    const SaveOptions& options);

/// Fails, naming the format, if the file's signature is that of a known but unsupported format.
void refuse_known_format(const File& file);

/// PGM and PPM, binary or as text.
bool is_pnm(std::string_view start);
Source open_pnm(const SharedFile& file, const OpenOptions& options);

}  // namespace tilewise
