#pragma once

#include "array/sink.hpp"
#include "platform/file.hpp"

// Text files for results that have no spatial axes.

namespace tilewise {

/// {"version": 1, "values": [...], "names": [...]}. NaN and infinities are null.
std::unique_ptr<Sink> make_json_sink(Job& job, const ArrayInfo& info, const File& file,
                                     const SaveOptions& options);
/// The columns are channel, name and value.
std::unique_ptr<Sink> make_csv_sink(Job& job, const ArrayInfo& info, const File& file,
                                    const SaveOptions& options);

/// The name that goes with one value: its channel's, or for a single label its class's. Empty if
/// there is none.
std::string name_of_score(const ArrayInfo& info, int channel, float value);
/// Returns the shortest digits that round-trip.
std::string digits_of_score(float value);

}  // namespace tilewise
