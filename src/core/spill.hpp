#pragma once

#include "core/sink.hpp"

namespace tilewise {

/// A sink whose pixels can be read back.
class Store : public Sink {
 public:
  virtual void read(const View& out) = 0;
  /// All of them, if they are in memory.
  virtual std::optional<View> pixels() const { return std::nullopt; }
};

/// In memory if the region is small beside the budget, else as tiles in a scratch file.
std::unique_ptr<Store> make_store(Job& job, const ArrayInfo& info, const Box& region);

/// A reader of Order::any that, when started, reads the region once into a Store.
std::unique_ptr<Reader> open_spilled(const Array& array, Job& job, const Box& region);

/// A spill of the whole array that is sure to be in memory, so that `peek` gives any box. Progress
/// is reported under the name `stage`.
std::unique_ptr<Reader> open_in_memory(const Array& array, Job& job, std::string stage);

/// A reader of Order::any: the array's own if it has one, else a spill.
std::unique_ptr<Reader> open_any_order(const Array& array, Job& job, const Box& region);

}  // namespace tilewise
