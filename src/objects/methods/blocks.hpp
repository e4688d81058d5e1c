#pragma once

#include "objects/methods/methods.hpp"

// Watershed, StarDist and Cellpose decode one block of the image at a time, in a window that adds a
// halo to it. The halo grows until the block's objects are sure to be those of the whole image.
// Each object's key is the position of its seed, so its parts in different blocks meet in the map.

namespace tilewise::objects {

/// Hands out consecutive arrays from a block of memory.
class Arena {
 public:
  explicit Arena(std::byte* memory) : next_(memory) {}

  /// The array has `values` elements for each pixel, and is not initialised.
  template <class T>
  Dense<T> take(const Box& box, Index values = 1) {
    const Index bytes = round_up(box.volume() * values * Index{sizeof(T)}, kCacheLine);
    return {reinterpret_cast<T*>(std::exchange(next_, next_ + bytes)), box};
  }
  template <class T>
  Dense<T> take_filled(const Box& box, T value) {
    const Dense<T> array = take<T>(box);
    std::ranges::fill(array.all(), value);
    return array;
  }

  /// What alignment may add to the arrays of one block.
  static constexpr Index kSlack = 16 * kCacheLine;

 private:
  std::byte* next_;
};

inline constexpr Index kMostCorePixels = Index{1} << 19;

struct Block {
  Box core;
  Box window;      ///< It lies within the image.
  bool is_widest;  ///< No wider window will be tried.
};

/// The objects of a block.
struct BlockObjects {
  Dense<std::int32_t> labels;  ///< It covers the core. The background is 0.
  /// Returns the key, the class and the score of a label's object.
  std::function<Part(std::int32_t label)> describe;
};

struct BlockMethod {
  Extent widest_halo;
  /// Returns the bytes that `decode` takes from its arena for a window.
  std::function<Index(const Box& window)> bytes_for;
  /// Returns the halo to try first, and how far the foreground can lie from its objects' pixels.
  std::function<std::array<Index, 2>(const Foreground&)> first_halo_and_range;
  /// Returns nothing if the window is too narrow. Threads call it at once.
  std::function<std::optional<BlockObjects>(const Foreground&, const ObjectMap&, const Block&,
                                            Arena)>
      decode;
  Extent grid{1, 1, 1};  ///< The labels' pixels for each pixel of the fields.
};

/// Sets `ObjectSpec::plan`.
void use_blocks(BlockMethod method, ObjectSpec& spec);

/// Fails, saying that the method's reach is too short for an object at a pixel. With `can_drop`, a
/// limit on the size would avoid that too.
[[noreturn]] void fail_past_reach(const Point& place, int rank, Index reach, bool can_drop = false);

}  // namespace tilewise::objects
