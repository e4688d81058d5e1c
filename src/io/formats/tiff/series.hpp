#pragma once

#include "io/formats/tiff/directories.hpp"
#include "io/formats/tiff/stack.hpp"

// The types that the readers of all TIFF dialects (vendors' formats) build.

namespace tilewise::tiff {

/// One image of a file, which `OpenOptions::series` chooses. Each of its levels is a Stack.
struct Series {
  /// Describes the stack from the tags of its first page, and finds the levels in its SubIFDs.
  Series(std::string format, const Stack& stack, Directories& directories);

  /// Takes the stack as a level if it is a smaller copy of the image.
  void try_add_level(Stack stack);

  /// Replaces the levels with the stack and the levels in its SubIFDs.
  void set_stack(const Stack& stack, Directories& directories);

  /// Makes the stack of any time point. It owns all that it captures, and is thread-safe.
  std::function<Stack(Directories&, Index time)> stack_at;
  Source source;  ///< Its levels, if it has none yet, are made from the stacks.
  std::vector<Stack> levels;
  ArrayInfo info;
};

/// Pages that make up an array with more dimensions than a page has.
struct PageGrid {
  std::vector<Index> dims;  ///< Slowest first.
  std::string letters;      ///< The axis of each dimension: z, c or t. Empty if they are unknown.
  /// Returns a page by its number. It owns all that it captures.
  std::function<PagePtr(Directories&, Index number)> page = &Directories::page;

  /// Drops dimensions of length 1, and applies `OpenOptions::axes`.
  Series series(std::string format, Directories& directories, const OpenOptions& options) const;
};

/// Makes the page of plane `number`, for planes that are stored contiguously after `first` and have
/// no directories.
PagePtr contiguous_page(const Page& first, Index number);

/// A page of the same format and levels, none of whose chunks was written.
PagePtr blank_page_like(const Page& model);

/// Reads a TIFF of no known dialect. Pages of one format are planes, unless an ImageDescription
/// from Python's tifffile says otherwise.
Series read_plain(Directories& directories, const OpenOptions& options);

// These take micrometres and seconds, and ignore values that cannot be right.
void set_pixel_size(double height, double width, ArrayInfo& info);
void set_time_step(double step, ArrayInfo& info);

}  // namespace tilewise::tiff
