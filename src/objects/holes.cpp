// The background is labelled as any mask is. Each of its runs takes the class of its neighbours,
// and the image's outside counts as a mixture of classes, so the map drops all but the holes.

#include "objects/holes.hpp"

#include <numeric>

#include "objects/labeller.hpp"

namespace tilewise::objects {
namespace {

class HoleFiller {
 public:
  HoleFiller(Job& job, Foreground& foreground, std::vector<float> filler)
      : job_(job),
        foreground_(foreground),
        tiling_(foreground.tiling()),
        filler_(std::move(filler)),
        holes_(job, tiling_, {ObjectMap::Joining::by_caller}),
        labeller_(job, holes_, {.separates_classes = false}) {
    constexpr Index kBytesPerPixel = 72;  // Its class, and a second tile of the foreground.
    job.budget().reserve(job.threads() * tiling_.grown(tiling_[0], 1).volume() *
                         (kBytesPerPixel + 2 * std::ssize(filler_) * Index{sizeof(float)}));
  }

  void run() {
    holes_.start();
    labeller_.start();
    job_.parallel_for(tiling_.size(), [&](Index tile, int) { add_background(tile); });
    labeller_.finish();
    holes_.finish();
    job_.parallel_for(tiling_.size(), [&](Index tile, int) { fill(tile); });
  }

 private:
  Dense<std::int32_t> classes_around(const Box& box, std::vector<std::int32_t>& memory) const {
    const Box around = tiling_.grown(box, 1);
    memory.assign(around.volume(), kMixedClasses);
    const Dense<std::int32_t> classes = {memory.data(), around};
    const Box inside = intersect(around, tiling_.image());
    for_each_row(inside, [&](Index z, Index y) {
      std::fill_n(classes.at({z, y, inside[kX].begin}), inside[kX].size(), 0);
    });
    foreground_.for_each_segment(around, [&](const Foreground::Segment& segment) {
      std::fill_n(classes.at(segment.first), segment.length, as_class(segment.label));
    });
    return classes;
  }

  void add_background(Index tile) {
    const Box box = tiling_[tile];
    std::vector<std::int32_t> memory;
    const Dense<std::int32_t> classes = classes_around(box, memory);
    std::vector<Run> runs;
    std::vector<std::int32_t> neighbours;
    std::array<std::uint8_t, kPitch> is_background{};
    for_each_row(box, [&](Index z, Index y) {
      const std::int32_t* const row = classes.at({z, y, box[kX].begin});
      for (Index x = 0; x < box[kX].size(); ++x) is_background[x] = row[x] == 0 ? 1 : 0;
      encode_row(is_background.data(), box[kX].size(), [&](Index x, Index length, int) {
        std::int32_t label = joint_class(row[x - 1], row[x + length]);
        for (int a = tiling_.first_axis(); a < kX; ++a) {
          for (const std::int32_t* side : {row - classes.stride(a), row + classes.stride(a)})
            label = std::accumulate(side + x, side + x + length, label, joint_class);
        }
        runs.push_back({pack({z - box[kZ].begin, y - box[kY].begin, x}),
                        static_cast<std::uint16_t>(length),
                        static_cast<std::uint16_t>(neighbours.size())});
        neighbours.push_back(label);
      });
    });
    labeller_.add(tile, runs, neighbours, {});
  }

  void fill(Index tile) {
    const auto holes = holes_.buffers().acquire();
    holes_.get(tile, *holes);
    std::erase_if(holes->runs, [&](const Run& run) { return holes->parts[run.item].id == 0; });
    if (holes->runs.empty()) return;
    const auto before = foreground_.buffers().acquire();
    foreground_.get(tile, *before);
    ForegroundTile after;
    auto hole = holes->runs.begin();
    const auto add_holes_before = [&](Packed end) {
      for (; hole != holes->runs.end() && hole->begin < end; ++hole) {
        after.add(hole->begin, hole->length, holes->parts[hole->item].label);
        for (int i = 0; i < hole->length; ++i)
          after.values.insert(after.values.end(), filler_.begin(), filler_.end());
      }
    };
    auto values = before->values.begin();
    for (const Run& run : before->runs) {
      add_holes_before(run.begin);
      after.add(run.begin, run.length, before->labels[run.item]);
      const auto first = std::exchange(values, values + run.length * std::ssize(filler_));
      after.values.insert(after.values.end(), first, values);
    }
    add_holes_before(INT32_MAX);
    foreground_.put(tile, after);
  }

  Job& job_;
  Foreground& foreground_;
  const Tiling& tiling_;
  std::vector<float> filler_;
  ObjectMap holes_;
  Labeller labeller_;
};

}  // namespace

std::function<void()> plan_filling_holes(Job& job, Foreground& foreground,
                                         std::vector<float> filler) {
  return
      [holes = std::make_shared<HoleFiller>(job, foreground, std::move(filler))] { holes->run(); };
}

}  // namespace tilewise::objects
