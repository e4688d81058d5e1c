#include "objects/measure/measurer.hpp"

#include "objects/distance_transform.hpp"
#include "pipeline/spill.hpp"

namespace tilewise::objects {
namespace {

constexpr Index kBytesPerAppend = 64 * kKiB;
// The vertices and faces of a large object's convex hull.
constexpr Index kHullBytes = kMiB;
constexpr Index kHullBytesPerPlane = 16 * kKiB;

}  // namespace

Measurer::Measurer(Job& job, const ObjectFinder& finder, MeasureRequest request)
    : job_(job),
      finder_(finder),
      request_(std::move(request)),
      reader_(request_.image ? open_any_order(*request_.image, job, request_.image->info().box())
                             : nullptr),
      properties_(request_.labels, reader_ ? &request_.image->info() : nullptr, request_.ring > 0,
                  request_.time),
      inputs_{finder.map(),
              properties_.to_world(),
              request_.ring,
              relative_spacing(finder.spec().info),
              reader_ ? &request_.image->info() : nullptr,
              reader_.get()},
      store_(job, finder.map().tiling().image().volume() * Index{sizeof(Index)}),
      index_(job, finder.map().tiling().image().volume()) {
  job.budget().reserve(job.threads() * (TileMeasurer::bytes_for(inputs_) + 2 * kBytesPerAppend) +
                       kHullBytes + finder.spec().info.extent[kZ] * kHullBytesPerPlane);
}

void Measurer::summarise(Index tile, TileMeasurer& measurer) {
  std::vector<std::byte> bytes;
  std::vector<Stored> entries;
  const auto store = [&] {
    const Index start = store_.append(bytes);
    for (Stored& entry : entries) entry.offset += start;
    index_.add(entries);
    bytes.clear();
    entries.clear();
  };
  const Point origin = inputs_.map.tiling()[tile].origin();
  measurer.measure(tile, [&](Index id, const Summary& summary) {
    const Index offset = std::ssize(bytes);
    summary.write(origin, bytes);
    entries.push_back({id, tile, offset, std::ssize(bytes) - offset});
    if (std::ssize(bytes) >= kBytesPerAppend) store();
  });
  if (!entries.empty()) store();
}

void Measurer::merge_next(Summary& whole, Summary& part, std::vector<std::byte>& bytes) {
  whole.clear(inputs_.intensities());
  for (const Index id = index_.front()->id; index_.front() != nullptr && index_.front()->id == id;
       index_.pop()) {
    const Stored& entry = *index_.front();
    bytes.resize(entry.size);
    store_.read(entry.offset, bytes);
    part.read(inputs_.map.tiling()[entry.tile].origin(), bytes);
    whole.merge(part);
  }
}

void Measurer::run(const RowVisitor& visit) {
  constexpr Index kRowsPerReport = 1024;
  const auto report = [&](const char* stage, Index done, Index all) {
    job_.report_progress(stage, static_cast<double>(done) / static_cast<double>(all));
  };
  if (reader_) reader_->start();
  ObjectPool<TileMeasurer> measurers([&] { return TileMeasurer(inputs_); });
  const Index tiles = inputs_.map.tiling().size();
  job_.parallel_for(tiles, [&](Index tile, int worker) {
    if (worker == 0) report("measuring objects", tile, tiles);
    summarise(tile, *measurers.acquire());
  });
  index_.sort();
  Summary whole;
  Summary part;
  part.clear(inputs_.intensities());
  std::vector<std::byte> bytes;
  Row row;
  for (Index done = 0; index_.front() != nullptr; ++done) {
    if (done % kRowsPerReport == 0) {
      job_.check_cancelled();
      report("listing objects", done, inputs_.map.count());
    }
    row.id = index_.front()->id;
    merge_next(whole, part, bytes);
    whole.shape.score = finder_.has_scores() ? whole.shape.score : NAN;
    row.label = whole.shape.label;
    // Of an image's own labels, those with names are classes, and the others are instances.
    const bool keeps_ids = inputs_.map.rules().joining == ObjectMap::Joining::by_kept_key;
    row.class_name = name_of_class(request_.class_names, keeps_ids ? row.id : row.label);
    if (keeps_ids && !row.class_name.empty()) row.label = as_class(row.id);
    properties_.compute(whole, row.values);
    visit(row);
  }
}

}  // namespace tilewise::objects
