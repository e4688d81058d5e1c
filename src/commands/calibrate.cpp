// Each probe is a small job of the usual stages, in which one rate is unknown.

#include <sys/wait.h>
#include <unistd.h>

#include <cmath>
#include <cstring>

#include "api/plan/dry_run.hpp"
#include "base/error.hpp"
#include "base/stopwatch.hpp"
#include "commands/commands.hpp"
#include "pipeline/transfer.hpp"
#include "platform/machine.hpp"
#include "runtime/tuning.hpp"
#include "transform/lazy_array.hpp"

namespace tilewise {
namespace {

namespace fs = std::filesystem;

constexpr Index kSide = 2048;
constexpr int kRounds = 2;
constexpr double kLeastOwnShare = 0.2;  // The least part of a probe's time that its own rate gets.

// Smooth shapes with grain, which compress about as a slide does.
struct TextureReader final : Reader {
  void read(const View& out) override {
    for_each_row(out.box, [&](Index z, Index y) {
      for (Index x = out.box[kX].begin; x < out.box[kX].end; ++x) {
        const auto grain = static_cast<uint32_t>((x * x + y) * (y * y + x)) * 0x9E3779B1U;
        const Index shape =
            std::abs((x * 5 + y * y / 97) % 160 - 80) + std::abs((y * 3 + x * x / 211) % 120 - 60);
        for (int c = 0; c < 3; ++c)
          out.at<uint8_t>(z, y, x)[c] =
              static_cast<uint8_t>(60 + shape + (grain >> (28 - 4 * c) & 15));
      }
    });
  }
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
    // Rates are those of a thread that has a core to itself.
    resources_.threads = std::min(resources_.threads, available_cores());
  }

  void run() {
    time_memory();
    const ArrayInfo info = {.extent = {1, kSide, kSide}, .channels = 3, .channel_axis = true};
    const auto texture = [](Job&, const Access&) { return std::make_unique<TextureReader>(); };
    image_of(lazy_array(info, texture)).save(folder_ / "raw.npy", {}, resources_);
    const Image raw = Image::open(folder_ / "raw.npy");
    time_reading(WorkKind::read, raw);
    time_reading(WorkKind::warp, raw.transform({.rotate = 30}));
    const Image floats = raw.apply({"normalize", {{"mode", std::string("unit")}}});
    time_reading(WorkKind::recolour, floats);
    time_reading(WorkKind::blur, raw.apply({"blur", {{"sigma", std::vector{2.0}}}}));
    time_writing(WorkKind::sync, floats, "floats.npy");
    const Image part = raw.transform({.crop = {0, 0, kSide, kSide / 4}});
    time_reading(WorkKind::decode_png, time_writing(WorkKind::encode_png, part, "part.png"));
    time_reading(WorkKind::inflate,
                 time_writing(WorkKind::deflate, raw, "deflate.tif", Compression::deflate));
    time_reading(WorkKind::unzstd,
                 time_writing(WorkKind::zstd, raw, "zstd.tif", Compression::zstd));
    time_reading(WorkKind::decode_jpeg,
                 time_writing(WorkKind::encode_jpeg, raw, "jpeg.tif", Compression::jpeg));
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
        // In a virtual machine, page faults are almost free if another process has just used the
        // pages. A run cannot count on that, so this rate is only ever raised.
        const auto bytes = static_cast<double>(buffer.size());
        const double usual = bytes * rates_[WorkKind::fresh_memory] / job.threads();
        rates_.scale(WorkKind::fresh_memory,
                     std::clamp(seconds_of(fill) / usual, 1.0, kMostForFreshPages));
        learn(WorkKind::main_memory, WorkEstimate::of(WorkKind::main_memory, bytes),
              seconds_of(fill), job.threads());
      };
    });
  }

  void time_reading(WorkKind rate, const Image& image) {
    const Array& array = *image.state().array();
    time_job(rate, [&](Job& job) {
      return plan_transfer(job, array, std::make_shared<NullSink>(default_tile(array.info())), "");
    });
  }

  Image time_writing(WorkKind rate, const Image& image, const fs::path& name,
                     std::optional<Compression> compression = {}) {
    const fs::path path = folder_ / name;
    const SaveOptions options = {.compression = compression};
    PendingOutput saving(image, path, options);
    time_job(rate, [&](Job& job) {
      return [&saving, work = saving.plan(job)] {
        work();
        saving.sync();
      };
    });
    saving.commit();
    return Image::open(path);
  }

  void time_job(WorkKind rate, const JobPlanner& plan) {
    double seconds = HUGE_VAL;
    for (int round = 1; round <= kRounds; ++round) {
      PlannedJob planned(resources_, ResourceGrant::Lifetime::short_lived, plan);
      const WorkEstimate work_estimate = planned.job().cost_estimator().plan().work_estimate;
      seconds = std::min(seconds, seconds_of([&] { planned.work(); }));
      if (round == kRounds) learn(rate, work_estimate, seconds, planned.job().threads());
    }
  }

  void learn(WorkKind rate, const WorkEstimate& work_estimate, double seconds, int threads) {
    const double own =
        work_estimate.units[static_cast<size_t>(rate)].seconds(threads) * rates_[rate];
    const double others = rates_.time_cost(work_estimate).seconds(threads) - own;
    rates_.scale(rate, std::max(seconds - others, kLeastOwnShare * seconds) / own);
  }

  Resources resources_;  // The rates are the host's, whichever device the algorithms run on.
  std::string device_;
  TemporaryFolder folder_;
  Rates rates_;
};

bool is_calibrated(const Resources& resources) {
  Job job(ResourceGrant(resources, ResourceGrant::Lifetime::short_lived).resources());
  return job.rates().calibrated() && has_calibration(*open_device(job));
}

void try_to_calibrate(Resources resources) {
  resources.trace.clear();
  try {
    if (!is_calibrated(resources)) tune_machine({}, resources);
  } catch (const Error&) {
    check_cancelled(resources);
  }
}

}  // namespace

void calibrate_once(const Resources& resources) {
  const char* setting = std::getenv("TILEWISE_CALIBRATE");
  if (setting != nullptr && std::string_view(setting) == "0") return;
  if (!resources.whole_process) return try_to_calibrate(resources);
  // The process's peak so far is part of the smallest budget that it predicts, so a child does it.
  const pid_t child = fork();
  if (child > 0) waitpid(child, nullptr, 0);
  if (child != 0) return;
  try {
    try_to_calibrate(resources);
  } catch (...) {
    _exit(1);
  }
  _exit(0);
}

Index tune_machine(const std::optional<Image>& image, const Resources& resources) {
  TimingCache(processor_name()).create_folder();
  try {
    if (!image || !is_calibrated(resources)) Calibration(resources).run();
  } catch (const BudgetTooSmall&) {
    if (!image) throw;
    throw BudgetError("this budget is too small to calibrate the machine")
        .with_hint("run `tilewise tune` alone once, and then this again");
  }
  return image ? DryRun(image->at_time(0), "result.npy", {}, resources).tune() : 0;
}

}  // namespace tilewise
