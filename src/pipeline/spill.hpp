#pragma once

#include "array/sink.hpp"

namespace tilewise {

/// A sink that pixels are spilled to: it holds them so that they can be read back in any order.
class SpillStore : public Sink {
 public:
  virtual void read(const View& out) = 0;
  /// Returns all pixels, if they are in memory.
  virtual std::optional<View> pixels() const { return std::nullopt; }
};

/// The store is in memory if the region is small relative to the budget, and else in a scratch
/// file.
std::unique_ptr<SpillStore> make_spill_store(Job& job, const ArrayInfo& info, const Box& region);

/// Opens a reader of AccessOrder::any that, when started, copies the region into a SpillStore.
std::unique_ptr<Reader> open_spilled(const Array& array, Job& job, const Box& region);

/// Spills the whole array to memory, so that `Reader::peek` gives any box. Progress is reported
/// under the name `stage`.
std::unique_ptr<Reader> open_in_memory(const Array& array, Job& job, std::string stage);

/// Returns the same pixels, for several stages of one job to read. They are spilled when the first
/// of its readers starts.
ArrayPtr spilled_once(const ArrayPtr& array, Job& job);

/// Opens a reader of AccessOrder::any: the array's own if it has one, or else a spill.
std::unique_ptr<Reader> open_any_order(const Array& array, Job& job, const Box& region);

}  // namespace tilewise
