#include "io/openslide.hpp"
#include "io/oriented.hpp"
#include "io/tiff/ome.hpp"
#include "io/tiff/tiff.hpp"

namespace tilewise {
namespace {

using namespace tiff;

constexpr int kNdpiFlag = 65420;
constexpr int kNdpiFluorescenceFilter = 65434;

bool has(std::string_view content, std::string_view word) {
  return content.find(word) != std::string::npos;
}

// Hamamatsu, Leica, Philips, Trestle and Ventana.
bool is_for_openslide(const Handle& tiff) {
  const auto xmp = tiff.array<char>(TIFFTAG_XMLPACKET);
  const std::string_view description = tiff.text(TIFFTAG_IMAGEDESCRIPTION);
  const std::string_view software = tiff.text(TIFFTAG_SOFTWARE);
  if (TIFFFindField(tiff.get(), kNdpiFlag, TIFF_ANY) != nullptr ||
      has({xmp.begin(), xmp.end()}, "<iScan"))
    return true;
  return TIFFIsTiled(tiff.get()) != 0 && !is_ome(description) &&
         (has(description, "leica-microsystems.com/scn") || software.starts_with("MedScan") ||
          (software.starts_with("Philips") && has(description, "DPUfsImport")));
}

Series read_series(Directories& directories, std::string_view description,
                   const OpenOptions& options) {
  if (description.starts_with("Aperio")) return read_aperio(directories, description, options);
  if (description.starts_with("ImageJ=")) return read_imagej(directories, description, options);
  if (has(description, "<PerkinElmer-QPI-ImageDescription>") && !is_ome(description))
    return read_qptiff(directories, options);
  if (!is_ome(description)) return read_plain(directories, options);
  if (std::optional<Series> series = read_ome(directories, description, options)) return *series;
  Series series = read_plain(directories, options);
  series.source.warnings.push_back(
      text("{}: its OME-XML does not describe its pages, so it is read as a plain TIFF",
           directories.file()->name()));
  return series;
}

Source to_source(Series series, const OpenOptions& options) {
  if (!series.source.levels.empty()) return std::move(series.source);
  const Page::Format base = series.levels.front().format();
  std::ranges::stable_sort(series.levels, std::greater{},
                           [](const Stack& stack) { return stack.format().extent[kX]; });
  Source source = std::move(series.source);
  Index held = 0;
  for (const Stack& stack : series.levels) {
    for (const PagePtr& page : stack.pages) held += page ? page->held_bytes() : 0;
  }
  for (Stack& stack : series.levels) {
    stack.held_bytes = held;
    const Triple downsample = downsample_of(base.extent, stack.format().extent);
    source.levels.push_back(
        {stack_array(std::move(stack), series.info, options.skip_damaged), downsample});
  }
  source.levels = oriented(std::move(source.levels), base.orientation);
  return source;
}

// An NDPI of over 4 GiB has the header of a classic TIFF, but an offset of 64 bits.
bool is_large_ndpi(const File& file) {
  struct [[gnu::packed]] {
    uint32_t signature;
    Index first_directory;
  } header{};
  file.read_some(0, bytes_at(&header, sizeof(header)));
  constexpr uint32_t kClassic = TIFF_VERSION_CLASSIC << 16 | TIFF_LITTLEENDIAN;
  return header.signature == kClassic && header.first_directory > UINT32_MAX &&
         header.first_directory < file.size() && (header.first_directory & UINT32_MAX) != 8;
}

}  // namespace

void silence_libtiff() {
  TIFFSetErrorHandler(nullptr);
  TIFFSetWarningHandler(nullptr);
}

Source open_tiff(const SharedFile& file, const OpenOptions& options) {
  if (is_large_ndpi(*file)) return open_slide(file->name(), options);
  return naming_damage(file->name(), "TIFF", [&] {
    const Handle first = Handle::reading(*file);
    if (is_for_openslide(first))
      return open_slide(file->name(), options, !first.text(kNdpiFluorescenceFilter).empty());
    Directories directories(file);
    return to_source(read_series(directories, first.text(TIFFTAG_IMAGEDESCRIPTION), options),
                     options);
  });
}

}  // namespace tilewise
