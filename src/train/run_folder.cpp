#include "train/run_folder.hpp"

#include <fcntl.h>
#include <unistd.h>

#include "core/fail.hpp"
#include "io/output_file.hpp"
#include "io/partial.hpp"
#include "train/curves.hpp"

namespace tilewise {
namespace {

namespace fs = std::filesystem;

constexpr const char* kCheckpoint = "checkpoint.safetensors";
constexpr const char* kModel = "model.onnx";
constexpr const char* kSteps = "steps.csv";
constexpr const char* kEpochs = "epochs.csv";
constexpr const char* kAsynchrony = "asynchrony.csv";
constexpr const char* kCurves = "curves.svg";
// The checkpoint is last, so that the others are never left without it.
constexpr const char* kRunFiles[] = {kModel, kSteps, kEpochs, kAsynchrony, kCurves, kCheckpoint};
constexpr std::string_view kStepsHeader = "step,epoch,learning_rate,loss,gradient_norm,seconds\n";

File locked(const fs::path& folder) {
  std::error_code error;
  fs::create_directories(folder, error);
  if (error)
    throw Error(Fault::system, text("{}: cannot create it: {}", folder.string(), error.message()),
                error.value());
  File opened(folder, O_RDONLY | O_DIRECTORY, folder.string());
  lock_partial(opened, folder);
  return opened;
}

void replace(const fs::path& path, const std::function<void(const File&)>& write) {
  OutputFile output(path, true, {});
  write(output.file());
  output.sync();
  output.commit();
}

}  // namespace

fs::path RunFolder::checkpoint_in(const fs::path& folder) { return folder / kCheckpoint; }
fs::path RunFolder::model_in(const fs::path& folder) { return folder / kModel; }

void RunFolder::check(const TrainingConfig& config, bool resume, bool overwrite) {
  std::error_code ignored;
  const bool can_resume = fs::exists(checkpoint_in(config.output), ignored);
  const DataConfig& data = config.data;
  for (const char* name : kRunFiles) {
    const fs::path path = config.output / name;
    for (const fs::path& input :
         {config.path, config.model.file, data.train.source, data.validation.source}) {
      if (fs::equivalent(path, input, ignored)) fail_as_input(config.where("output"), input);
    }
    if (!overwrite && !(resume && can_resume) && fs::exists(path, ignored)) {
      throw Error(Fault::system,
                  text("{}: it exists; {}, or --overwrite to start again", path.string(),
                       can_resume ? "pass --resume to go on" : "give another output"),
                  EEXIST);
    }
  }
}

RunFolder::RunFolder(fs::path path) : path_(std::move(path)), lock_(locked(path_)) {}

fs::path RunFolder::earlier(const char* name) const { return path_ / text("earlier.{}", name); }

void RunFolder::set_earlier_run_aside() const {
  // A finished run is not given up for one that failed.
  if (fs::exists(earlier(kModel)) && !fs::exists(path_ / kModel)) return;
  drop_earlier_run();
  for (const char* name : kRunFiles) {
    if (rename((path_ / name).c_str(), earlier(name).c_str()) != 0 && errno != ENOENT)
      fail_with_errno((path_ / name).string(), "rename it");
  }
}

void RunFolder::drop_earlier_run() const {
  std::error_code ignored;
  for (const char* name : kRunFiles) fs::remove(earlier(name), ignored);
}

void RunFolder::rewind(const TrainingState& state) {
  const fs::path path = path_ / kSteps;
  const File& file = steps_.emplace(path, O_RDWR | O_CREAT | O_NOFOLLOW, path.string());
  if (*file.descriptor() < 0) fail_with_errno(file.name(), "create it");
  log_bytes_ = std::max(std::min(state.log_bytes, file.size()), std::ssize(kStepsHeader));
  if (ftruncate(*file.descriptor(), log_bytes_) != 0) fail_with_errno(file.name(), "write");
  file.write(0, std::as_bytes(std::span(kStepsHeader)));
  log(state.epochs);
}

void RunFolder::save(TrainingState& state, const NamedValues& tensors,
                     const ModelFile& model) const {
  if (steps_ && fsync(*steps_->descriptor()) != 0) fail_with_errno(steps_->name(), "write");
  state.log_bytes = log_bytes_;
  replace(path_ / kCheckpoint,
          [&](const File& file) { write_checkpoint(file, state, tensors, model); });
}

void RunFolder::log(const StepRecord& record) {
  const std::string line =
      text("{},{},{},{},{},{}\n", record.step, record.epoch, record.learning_rate, record.loss,
           record.gradient_norm, fixed(record.seconds, 3));
  steps_.value().write(log_bytes_, std::as_bytes(std::span(line)));
  log_bytes_ += std::ssize(line);
}

void RunFolder::log(std::span<const EpochRecord> epochs) const {
  if (epochs.empty()) {
    std::error_code ignored;
    for (const char* name : {kEpochs, kCurves}) fs::remove(path_ / name, ignored);
    return;
  }
  std::string table = "epoch,step,loss";
  for (const auto& [name, value] : epochs.front().validation) table += ",validation_" + name;
  table += ",seconds\n";
  for (size_t i = 0; i < epochs.size(); ++i) {
    table += text("{},{},{}", i + 1, epochs[i].step, epochs[i].loss);
    for (const auto& [name, value] : epochs[i].validation) table += text(",{}", value);
    table += text(",{}\n", fixed(epochs[i].seconds, 3));
  }
  write_text_file(path_ / kEpochs, table, true);
  write_text_file(path_ / kCurves, curves_of(epochs), true);
}

void RunFolder::log(const Asynchrony& seen) const {
  if (seen.mini_batches.empty()) return;
  std::string table = "quantity,value,count\n";
  for (const auto& [size, count] : seen.mini_batches)
    table += text("mini_batch,{},{}\n", size, count);
  for (const auto& [age, count] : seen.staleness) table += text("staleness,{},{}\n", age, count);
  write_text_file(path_ / kAsynchrony, table, true);
}

void RunFolder::export_model(const Trainee& trainee, const DataConfig& data) const {
  replace(path_ / kModel, [&](const File& file) { trainee.write(data, file); });
}

}  // namespace tilewise
