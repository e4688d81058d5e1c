#pragma once

#include "io/decode_errors.hpp"
#include "io/formats/tiff/page.hpp"
#include "io/read/channel_runs.hpp"

namespace tilewise::tiff {

/// The pages of one pyramid level, all of one format. Each plane's channels are spread over
/// `groups` pages. A page that was never written is null. At least one page is not.
struct Stack {
  std::vector<PagePtr> pages;
  int groups = 1;
  bool raw = false;      ///< Whether the user asked for the stored values.
  Index held_bytes = 0;  ///< The memory that the pages of all levels hold.
  bool shifted = false;  ///< Its uint16 samples are int16 values plus 32768.

  const Page& first_page() const;
  const Page::Format& format() const { return first_page().format; }
  bool uses_palette() const { return !raw && !first_page().palette.empty(); }
  /// Whether the stored values are changed, to look as they do in a viewer.
  bool is_displayed() const;
  int channels_in_page() const { return uses_palette() ? 3 : format().samples; }
  /// Returns its extent, channels and type.
  ArrayInfo describe() const;
};

/// Fails if the pages differ, are past the limits, or, unless `skip_damaged`, are cut short.
ArrayPtr stack_array(Stack stack, ArrayInfo info, bool skip_damaged);

// The rest is for the readers of such an array.

/// The chunks of one sample, or of all, in one of a plane's pages.
struct SamplePlane {
  int group;
  int sample;
  std::vector<ChannelRun> runs;
};

struct ReadRequest {
  std::shared_ptr<const Stack> stack;
  std::vector<SamplePlane> sample_planes;
  CorruptionPolicy corruption;

  const Page* page(Index z, const SamplePlane& sample_plane) const {
    return stack->pages[z * stack->groups + sample_plane.group].get();
  }
};

/// Decodes whole chunks, in parallel.
std::unique_ptr<Reader> open_chunks(Job& job, const Array& array, const ReadRequest& reading,
                                    const Access& access);
/// Decodes large TIFF strips row by row.
std::unique_ptr<Reader> open_scanlines(Job& job, const ArrayInfo& info, const ReadRequest& reading);

WorkKind decoding_work_kind(int compression);
/// Returns the bytes that a codec allocates to decode one chunk.
Index codec_bytes(const Page::Format& format);

/// Fills the channels of a SamplePlane with the background value.
void fill_sample_plane(const ArrayInfo& info, const SamplePlane& sample_plane, const View& out);

}  // namespace tilewise::tiff
