#pragma once

#include "io/formats/tiff/directories.hpp"
#include "io/formats/tiff/stack.hpp"

// What the readers of all dialects build.

namespace tilewise::tiff {

/// The image that the options choose.
struct Series {
  /// Describes the stack from the tags of its first page, and finds the levels in its SubIFDs.
  Series(std::string format, const Stack& stack, Directories& directories);

  /// Takes the stack as a level if it is a smaller copy of the image.
  void try_add_level(Stack stack);

  /// Makes the stack the only level but for those in its SubIFDs.
  void set_stack(const Stack& stack, Directories& directories);

  /// Makes the stack of any time point. It holds all that it needs, and threads may call it at
  /// once.
  std::function<Stack(Directories&, Index time)> stack_at;
  Source source;  ///< Its levels, if it has none yet, are made from the stacks.
  std::vector<Stack> levels;
  ArrayInfo info;
};

/// Pages that make up an array with more dimensions than a page has.
struct PageGrid {
  std::vector<Index> dims;  ///< Slowest first.
  std::string letters;      ///< For each dimension z, c or t. Empty if they are unknown.
  /// As `Series::stack_at`, it holds all that it needs.
  std::function<PagePtr(Directories&, Index number)> page = &Directories::page;

  /// Leaves out dimensions of 1, and follows `OpenOptions::axes`.
  Series series(std::string format, Directories& directories, const OpenOptions& options) const;
};

/// Page number `number` of planes that follow the first in the file, and have no directories.
PagePtr contiguous_page(const Page& first, Index number);

/// A page of the same format and levels, none of whose chunks was written.
PagePtr blank_page_like(const Page& model);

/// Pages of one format are planes, unless tifffile's description says more.
Series read_plain(Directories& directories, const OpenOptions& options);

// These take micrometres and seconds, and ignore values that cannot be right.
void set_pixel_size(double height, double width, ArrayInfo& info);
void set_time_step(double step, ArrayInfo& info);

}  // namespace tilewise::tiff
