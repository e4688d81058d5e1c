#pragma once

#include "graph/ops/loss.hpp"
#include "transform/steps/pipeline.hpp"

// What a training run's TOML file says. The manual's page on training explains each key.

namespace tilewise {

/// In the order of Loss::Kind.
inline constexpr std::string_view kLossNames[] = {"cross_entropy", "binary_cross_entropy", "dice",
                                                  "mean_squared_error"};

struct ModelConfig {
  enum class Architecture { cosmoflow, lenet, resnet, unet };
  enum class Pool { mean, max, attention };
  enum class BatchNorm { frozen, train, none };

  std::filesystem::path file;  ///< Empty for a built-in model.
  bool fresh = false;          ///< Whether the file's weights are initialised at random.
  std::optional<Architecture> architecture;
  std::optional<int> width;
  std::optional<int> depth;
  std::optional<int> outputs;
  Pool pool = Pool::mean;
  BatchNorm batch_norm = BatchNorm::frozen;
  std::optional<double> dropout;
  std::vector<std::string> freeze;  ///< Glob patterns of parameters' names.
};

struct DataConfig {
  struct Split {
    std::string key;
    std::filesystem::path source;   ///< A table, a folder or an array. Empty if there is none.
    std::filesystem::path targets;  ///< The array of targets, if the samples are an array.
  };

  Split train{"train"};
  Split validation{"validation"};
  double validation_share = 0;
  std::vector<std::string> keys;  ///< The datasets of an HDF5 sample: its image and its target.
  OpenOptions open;
  Geometry geometry;
  std::vector<Step> preprocess;  ///< The model's transform steps, run before `normalize`.
  std::optional<Normalization> normalize;
  std::vector<double> mean;
  std::vector<double> std;
  bool tissue = false;
  Pipeline augment;
  std::vector<std::string> classes;
  std::map<std::string, std::string> metadata;  ///< Further metadata for the exported model.
};

struct LossConfig {
  /// Returns the target value that the loss ignores. Augmentation fills masks with it too.
  float ignored() const {
    return static_cast<float>(ignore.value_or(std::numeric_limits<float>::lowest()));
  }

  std::optional<Loss::Kind> kind;  ///< Unset: what suits the targets.
  std::vector<double> class_weights;
  std::optional<double> ignore;
};

struct OptimizerConfig {
  enum class Kind { sgd, adam, adamw };
  enum class Decay { none, linear, cosine };

  Kind kind = Kind::adam;
  double learning_rate = 1e-3;
  double momentum = 0.9;
  std::array<double, 2> betas = {0.9, 0.999};
  double epsilon = 1e-8;
  double weight_decay = 0;
  Index warmup = 0;  ///< In training steps.
  Decay decay = Decay::none;
  std::optional<double> clip;  ///< The largest L2 norm of the gradient, over all parameters.
};

/// How ranks work together.
struct ClusterConfig {
  enum class Halos { automatic, exchange, recompute };
  enum class Cache { none, raw, zstd };
  enum class GradientType { fp32, fp16, fp8 };

  Halos halos = Halos::automatic;  ///< How a rank gets the border pixels of its part of a sample.
  std::optional<Cache> cache;  ///< See `PooledCache`. Unset: raw among several ranks, else none.
  bool balance = false;        ///< Faster ranks take more of a batch.
  GradientType gradient_type = GradientType::fp32;
  bool nccl = true;
  bool asynchronous = false;
  bool predict = false;  ///< Asynchronous SGD takes gradients at weights extrapolated by momentum.
};

/// The line numbers of a TOML file's keys, for error messages.
struct ConfigFile {
  /// Begins a message about a key such as "model.width": the file, the line if it has one, the key.
  std::string where(const std::string& key) const;

  std::filesystem::path path;
  std::map<std::string, Index> lines;  ///< The line of each key that is given.
  /// The text of the values that a resumed run must have too.
  std::map<std::string, std::string> fixed_on_resume;
};

struct TrainingConfig : ConfigFile {
  Index samples_per_step() const { return batch_size * accumulate; }

  std::filesystem::path output;
  Index epochs = 1;
  Index batch_size = 1;
  Index accumulate = 1;
  std::uint64_t seed = 0;
  std::optional<Index> checkpoint_every;  ///< In training steps. Unset: once a minute.
  Precision precision = Precision::fp32;
  ModelConfig model;
  DataConfig data;
  LossConfig loss;
  OptimizerConfig optimizer;
  ClusterConfig cluster;
};

/// Fails, naming the line, for every error that can be found without the data. Relative paths start
/// from the file's folder.
TrainingConfig read_training_config(const std::filesystem::path& path);

}  // namespace tilewise
