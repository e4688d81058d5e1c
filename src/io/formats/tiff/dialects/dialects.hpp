#pragma once

#include "io/formats/tiff/series.hpp"
#include "io/formats/tiff/tags.hpp"

// A dialect is a vendor's format that is built on TIFF. Each says in its own way which pages are an
// image, its planes and its levels.

namespace tilewise::tiff {

/// Reads the file by its dialect's conventions, or fails, naming the dialect.
Series read_dialect(Directories& directories, const Tags& first, const OpenOptions& options);

/// For a dialect whose pages may be planes, time points or channels, and whose metadata does not
/// say which. Refuses a series of several pages, unless the user has named their axis.
void check_pages_are_named(const Series& series, std::string_view dialect,
                           const OpenOptions& options);

using DialectReader = Series(Directories& directories, const Tags& first,
                             const OpenOptions& options);

DialectReader read_imagej;
DialectReader read_lsm;
DialectReader read_scanimage;
// The formats of MetaMorph, a microscope control program.
DialectReader read_stk, read_metaseries;
// Whole-slide scanners' formats.
DialectReader read_aperio, read_argos, read_indica, read_qptiff;
// Other instruments.
DialectReader read_fei, read_fluoview, read_md_gel, read_nih, read_sis, read_zeiss_sem;

bool is_ome(std::string_view description);

/// Returns nothing if the OME-XML is unreadable, or is about other pixels than the file has.
std::optional<Series> read_ome(Directories& directories, std::string_view description,
                               const OpenOptions& options);

/// Also gives the directories that `Series::stack_at` is to be called with.
std::pair<Series, Directories> read_ome_companion(const File& file, const OpenOptions& options);

/// Returns the OME-XML for a file with this many samples per page, in which the channel varies
/// faster than z.
std::string write_ome(const ArrayInfo& info, int samples);

}  // namespace tilewise::tiff
