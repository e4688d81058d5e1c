#pragma once

#include "api/state.hpp"
#include "objects/objects.hpp"
#include "objects/rows.hpp"

namespace tilewise {

/// Where the measurements of an image's objects go. Any part may be unset.
struct ObjectOutputs {
  bool any() const { return table != nullptr || outlines != nullptr || columns != nullptr; }

  const File* table = nullptr;
  const File* outlines = nullptr;
  Table* columns = nullptr;
  std::string ring;
  std::vector<std::string> class_names;  ///< In place of the objects' own.
};

/// Returns the objects of one time point: those that `Image::objects` found, or else its own
/// labels.
objects::SharedSpec objects_in(const Image::State& point);

/// Plans measuring a finder's objects, once it has run. `point` is one time point of `series`.
JobBody plan_measuring(Job& job, const std::shared_ptr<objects::ObjectFinder>& finder,
                       const ArrayInfo& series, const Image::State& point, Index time,
                       const ObjectOutputs& outputs);

/// Gives a table these columns. It keeps the rows of earlier time points.
void start_table(const objects::Columns& columns, Table& table);
void add_row(const objects::Row& row, Table& table);

/// Returns a function that calls each of these in turn.
inline JobBody in_sequence(std::vector<JobBody> stages) {
  return [stages = std::move(stages)] {
    for (const JobBody& stage : stages) stage();
  };
}

}  // namespace tilewise
