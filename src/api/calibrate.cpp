// Each probe is a small job of the usual stages, in which one rate is unknown.

#include "api/calibrate.hpp"

#include <cmath>
#include <cstring>

#include "api/rehearsal.hpp"
#include "core/fail.hpp"
#include "core/machine.hpp"
#include "core/stopwatch.hpp"
#include "core/transfer.hpp"
#include "stream/tuning.hpp"

namespace tilewise {
namespace {

namespace fs = std::filesystem;

constexpr Index kSide = 2048;
constexpr int kRounds = 2;
constexpr double kLeastOwnShare = 0.2;  // Of a probe's time, whatever the other rates claim.

// Smooth shapes with grain, which compress about as a slide does.
class Texture final : public Array {
 public:
  Texture() : Array({.extent = {1, kSide, kSide}, .channels = 3, .channel_axis = true}) {}

  std::unique_ptr<Reader> open(Job& /*job*/, const Access& /*access*/) const override {
    return std::make_unique<Painter>();
  }

 private:
  struct Painter final : Reader {
    void read(const View& out) override {
      for_each_row(out.box, [&](Index z, Index y) {
        for (Index x = out.box[kX].begin; x < out.box[kX].end; ++x) {
          const auto grain = static_cast<uint32_t>((x * x + y) * (y * y + x)) * 0x9E3779B1U;
          const Index shape = std::abs((x * 5 + y * y / 97) % 160 - 80) +
                              std::abs((y * 3 + x * x / 211) % 120 - 60);
          for (int c = 0; c < 3; ++c)
            out.at<uint8_t>(z, y, x)[c] =
                static_cast<uint8_t>(60 + shape + (grain >> (28 - 4 * c) & 15));
        }
      });
    }
  };
};

template <class Action>
double seconds_of(Action action) {
  const Stopwatch watch;
  action();
  return watch.seconds();
}

class Calibration {
 public:
  explicit Calibration(const Resources& resources)
      : resources_(resources),
        device_(std::exchange(resources_.device, "cpu")),
        folder_(resources.scratch) {
    resources_.on_progress = {};
    resources_.objective = Objective::speed;
  }

  void run() {
    time_memory();
    image_of(std::make_shared<Texture>()).save(folder_ / "raw.npy", {}, resources_);
    const Image raw = Image::open(folder_ / "raw.npy");
    time_reading(Rate::read, raw);
    time_reading(Rate::warp, raw.transform({.rotate = 30}));
    const Image floats = raw.apply({"normalize", {{"mode", std::string("unit")}}});
    time_reading(Rate::recolour, floats);
    time_reading(Rate::blur, raw.apply({"blur", {{"sigma", std::vector{2.0}}}}));
    time_writing(Rate::sync, floats, "floats.npy");
    const Image part = raw.transform({.crop = {0, 0, kSide, kSide / 4}});
    time_reading(Rate::decode_png, time_writing(Rate::encode_png, part, "part.png"));
    time_reading(Rate::inflate,
                 time_writing(Rate::deflate, raw, "deflate.tif", Compression::deflate));
    time_reading(Rate::unzstd, time_writing(Rate::zstd, raw, "zstd.tif", Compression::zstd));
    time_reading(Rate::decode_jpeg,
                 time_writing(Rate::encode_jpeg, raw, "jpeg.tif", Compression::jpeg));
    run_job(resources_, [&](Job& job) {
      const std::shared_ptr<Device> device = open_device(job, device_);
      device->budget().claim(kCalibrationBytes);
      return [&, device] {
        calibrate_algorithms(job, *device);
        rates_.store();
      };
    });
  }

 private:
  void time_memory() {
    constexpr Index kPiece = 2 * kMiB;
    constexpr double kMostForFreshPages = 3;
    run_job(resources_, [&](Job& job) {
      const Claim& claim = job.budget().claim(kCalibrationBytes, 256 * kMiB);
      return [&] {
        const Index pieces = claim.granted / kPiece;
        const Buffer buffer = job.budget().allocate(pieces * kPiece);
        const auto fill = [&] {
          job.parallel_for(
              pieces, [&](Index i, int) { std::memset(buffer.data() + i * kPiece, 1, kPiece); });
        };
        // A virtual machine's pages are all but free if some process has just used them. A run
        // cannot count on that, so this rate is only ever raised.
        const auto bytes = static_cast<double>(buffer.size());
        const double usual = bytes * rates_[Rate::fresh_memory] / job.threads();
        rates_.scale(Rate::fresh_memory,
                     std::clamp(seconds_of(fill) / usual, 1.0, kMostForFreshPages));
        learn(Rate::main_memory, Effort::of(Rate::main_memory, bytes), seconds_of(fill),
              job.threads());
      };
    });
  }

  void time_reading(Rate rate, const Image& image) {
    const Array& array = *image.state().array();
    time_job(rate, [&](Job& job) {
      return plan_transfer(job, array, std::make_shared<Discard>(default_tile(array.info())), "");
    });
  }

  Image time_writing(Rate rate, const Image& image, const fs::path& name,
                     std::optional<Compression> compression = {}) {
    const fs::path path = folder_ / name;
    const SaveOptions options = {.compression = compression};
    Saving saving(image, path, options);
    time_job(rate, [&](Job& job) {
      return [&saving, work = saving.plan(job)] {
        work();
        saving.sync();
      };
    });
    saving.commit();
    return Image::open(path);
  }

  void time_job(Rate rate, const JobPlanner& plan) {
    double seconds = HUGE_VAL;
    for (int round = 1; round <= kRounds; ++round) {
      PlannedJob planned(resources_, Allowance::Term::brief, plan);
      const Effort effort = planned.job().forecast().plan().effort;
      seconds = std::min(seconds, seconds_of([&] { planned.work(); }));
      if (round == kRounds) learn(rate, effort, seconds, planned.job().threads());
    }
  }

  void learn(Rate rate, const Effort& effort, double seconds, int threads) {
    const double own = effort.units[static_cast<size_t>(rate)].seconds(threads) * rates_[rate];
    const double others = rates_.toll(effort).seconds(threads) - own;
    rates_.scale(rate, std::max(seconds - others, kLeastOwnShare * seconds) / own);
  }

  Resources resources_;  // The rates are the host's, whichever device the algorithms run on.
  std::string device_;
  TemporaryFolder folder_;
  Rates rates_;
};

}  // namespace

Index tune_machine(const std::optional<Image>& image, const Resources& resources) {
  const auto is_calibrated = [&] {
    Job job(Allowance(resources, Allowance::Term::brief).resources());
    return job.rates().calibrated() && has_calibration(*open_device(job));
  };
  Timings(processor_name()).create_folder();
  try {
    if (!image || !is_calibrated()) Calibration(resources).run();
  } catch (const BudgetTooSmall&) {
    if (!image) throw;
    fail(Fault::budget,
         "this budget is too small to calibrate the machine; run `tilewise tune` alone once, and "
         "then this again");
  }
  return image ? Rehearsal(image->at_time(0), "result.npy", {}, resources).tune() : 0;
}

}  // namespace tilewise
