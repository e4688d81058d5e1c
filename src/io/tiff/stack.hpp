#pragma once

#include "io/channel_runs.hpp"
#include "io/damage.hpp"
#include "io/tiff/page.hpp"

namespace tilewise::tiff {

/// The pages of one level, all of one format. Each plane has `groups` of them, which hold its
/// channels. A page that was never written is null, but not all are.
struct Stack {
  std::vector<PagePtr> pages;
  int groups = 1;
  bool raw = false;      ///< As `OpenOptions::raw`.
  Index held_bytes = 0;  ///< By the pages of all levels.
  bool shifted = false;  ///< Its uint16 samples are int16 values plus 32768.

  const Page& model() const;
  const Page::Format& format() const { return model().format; }
  bool uses_palette() const { return !raw && !model().palette.empty(); }
  /// Whether the stored values are changed, to look as they do in a viewer.
  bool is_displayed() const;
  int channels_in_page() const { return uses_palette() ? 3 : format().samples; }
  /// Its extent, channels and type.
  ArrayInfo describe() const;
};

/// Fails if the pages differ, are past the limits, or, unless `skip_damaged`, are cut short.
ArrayPtr stack_array(Stack stack, ArrayInfo info, bool skip_damaged);

// For the readers of such an array.

/// The chunks of one sample, or of all, in one of a plane's pages.
struct Layer {
  int group;
  int sample;
  std::vector<ChannelRun> runs;
};

struct Reading {
  std::shared_ptr<const Stack> stack;
  std::vector<Layer> layers;
  DamagePolicy damage;

  const Page* page(Index z, const Layer& layer) const {
    return stack->pages[z * stack->groups + layer.group].get();
  }
};

/// Decodes whole chunks, in parallel.
std::unique_ptr<Reader> open_chunks(Job& job, const Array& array, const Reading& reading,
                                    const Access& access);
/// Decodes large strips row by row.
std::unique_ptr<Reader> open_scanlines(Job& job, const ArrayInfo& info, const Reading& reading);

/// What a codec allocates for itself, to decode one chunk.
Index codec_bytes(const Page::Format& format);

/// Gives a layer's channels the background.
void fill_layer(const ArrayInfo& info, const Layer& layer, const View& out);

}  // namespace tilewise::tiff
