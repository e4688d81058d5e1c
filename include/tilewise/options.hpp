#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "tilewise/error.hpp"
#include "tilewise/step.hpp"

// The settings of every operation. Per-axis values go x, y, z.

/// Transforms images and volumes far larger than memory, and runs CNNs on them.
namespace tilewise {

/// The type of an element: unsigned (u), signed (i) or floating-point (f), and its bits. The last
/// three are types of a model's tensors, and no image has them.
enum class DType { u8, u16, i16, i32, f32, i8, u32, i64, u64, f16, f64, bf16, boolean, text };

/// How to read a file, or to interpret pixels in memory.
struct OpenOptions {
  /// The order of the axes of `Pixels`, or of a file that does not state them, such as "zyx" or
  /// "tcyx". Empty: guess from its shape.
  std::string axes;
  /// Micrometres per pixel, in place of what the file says: one value, or one per axis.
  std::vector<double> source_mpp;
  /// Fill tiles that cannot be decoded with the image's default fill value, and warn, instead of
  /// failing.
  bool skip_damaged = false;
  /// The index of the image to read, in a file of several. Unset: the first, or an error if another
  /// is of similar size.
  std::optional<std::int64_t> series;
  std::optional<std::int64_t> time;  ///< Only this time point, from 0. Unset: all of them.
  /// The channels to read, by name or by number from 0. Empty: all.
  std::vector<std::string> channels;
  /// Give the stored values: apply no palette, inversion, widening to 8 bits or NIfTI scaling.
  bool raw = false;
};

/// How a file holds its pixels.
struct Storage {
  std::string format;  ///< A name such as "svs" or "ome-zarr", or empty for a computed image.
  std::string codec = "none";      ///< The compression of level 0, such as "jpeg".
  std::vector<std::int64_t> tile;  ///< The spatial size of a tile, strip or chunk, slowest first.
  std::int64_t series = 1;         ///< The number of images in the file.
  std::int64_t time_points = 1;    ///< The number of time points in this image.
};

/// The resampling filter. `cubic` is Catmull-Rom, and `lanczos` has three lobes.
enum class Interpolation { nearest, linear, cubic, lanczos };

/// What lies outside an image: the fill value, the nearest pixel, a mirror image, or a repetition.
enum class Border { constant, edge, reflect, wrap };

/// Geometric operations. They apply in the order of the members, and interpolate the source once.
/// Per-axis values go x, y, z.
struct Geometry {
  /// The pyramid level to read. Unset: level 0, or a coarser one where shrinking allows it.
  std::optional<int> level;
  /// The box to keep: X, Y, W, H, or X, Y, Z, W, H, D. It may reach past the image.
  std::vector<std::int64_t> crop;
  std::vector<double> scale;  ///< The factor to resize by: one value, or one per axis.
  std::vector<double> mpp;    ///< The micrometres per pixel to resize to, instead of `scale`.
  std::string flip;           ///< The axes to mirror: any of "x", "y" and "z".
  double rotate = 0;          ///< The rotation about the centre, in degrees, anticlockwise.
  bool expand = false;        ///< Grow the image to hold all of the rotated one.

  /// The resampling filter. Unset: linear, or nearest for labels.
  std::optional<Interpolation> interpolation;
  /// What lies outside the source. Unset: edge for a plain resize, and otherwise constant.
  std::optional<Border> border;
  /// The constant border: one value, or one per channel. Empty: the image's default fill.
  std::vector<double> fill;
  bool labels = false;  ///< Pixels are class numbers, and are never interpolated.
};

/// How pixels become a network's input.
struct Normalization {
  /// The ways to scale the values.
  enum class Mode {
    none,        ///< Keep the raw values.
    unit,        ///< Divide integers by their type's largest value.
    imagenet,    ///< Apply `unit`, and then ImageNet's mean and standard deviation.
    standard,    ///< Give each channel of the whole image a mean of 0 and a deviation of 1.
    percentile,  ///< Map the percentiles `low` and `high` of each channel to 0 and 1.
  };

  Mode mode = Mode::none;  ///< How to scale the values.
  double low = 0;          ///< The percentile that becomes 0.
  double high = 100;       ///< The percentile that becomes 1.
};

/// The function that is applied to a network's output.
enum class OutputActivation { none, sigmoid, softmax };

/// How the outputs of sliding windows are weighted where they overlap.
enum class Blend { constant, gaussian };

/// The type that convolutions may round their inputs and weights to, where that is faster. `tf32`
/// and `fp16` need a GPU. `fast` is scaled int16 on a CPU, and `fp16` on a GPU.
enum class Precision { fp32, bf16, tf32, fp16, fast };

/// How to run a model. An option that is unset or empty takes the value in the model's metadata.
struct InferOptions {
  /// The name of the output to compute, or several names with commas, whose channels are
  /// concatenated. Empty: the first.
  std::string output;
  std::optional<Normalization> normalize;      ///< How to scale the input.
  std::vector<double> mean;                    ///< What to subtract after `normalize`.
  std::vector<double> std;                     ///< What to divide by after `mean`.
  std::optional<OutputActivation> activation;  ///< Replaces the model's postprocessing.
  bool argmax = false;                         ///< Give the index of the largest channel.
  std::optional<double> threshold;             ///< Give 1 where the output exceeds this, else 0.

  /// Run the model in sliding windows of this size: one value, or one per axis.
  /// Empty: as the model needs.
  std::vector<std::int64_t> window;
  /// The fraction of a window that the next covers too. Unset: 0.25, or 0.5 if the model sets the
  /// window, or 0 if it gives one prediction for each window.
  std::optional<double> overlap;
  /// The weights where windows overlap. Unset: constant, or Gaussian if the model sets the window.
  std::optional<Blend> blend;
  /// Skip the parts of a microscope slide that have no tissue. Their output is 0, and whole-image
  /// statistics leave them out.
  bool tissue = false;
  bool tta = false;     ///< Test-time augmentation: average the output over all flips.
  bool planes = false;  ///< Run a 2-D model on each plane of a volume, as on a batch.
  Precision precision = Precision::fp32;  ///< The lowest precision that convolutions may use.
  /// Give a saliency map: the gradient of the sum of this output channel with respect to the
  /// network's input.
  std::optional<int> saliency;
  bool whole = false;  ///< Run on the whole image, whatever windows the model asks for.
  /// The anatomical directions of x, y and z that the model expects, such as "RAS", or "none".
  std::string orientation;
  std::string model_axes;  ///< The axes of the model's inputs, such as "bcxyz".
  /// The method that turns the output into instance labels, as for `Image::objects`. The name
  /// "none" leaves out the model's own.
  std::optional<Step> objects;
};

/// The layout of a detector's output. The manual's page on detection describes each.
enum class DetectorHead { yolov5, yolov8, obb, nms_free, nms_free_obb, fastestdet };

/// How to decode a detector's output.
struct DetectOptions {
  std::optional<DetectorHead>
      head;  ///< Unset: as the output's shape and the model's metadata tell.
  std::optional<double>
      score;  ///< Boxes must score above this. Unset: 0.25, or 0.65 for FastestDet.
  /// The IoU above which a box suppresses another of its window. Unset: 0.7, or 0.45 for
  /// FastestDet.
  std::optional<double> iou;
  /// Boxes of different windows merge if they share more than this fraction of the smaller one.
  double merge = 0.5;
  std::vector<std::string> classes;  ///< The names of classes 0, 1 and so on. Empty: the model's.
  bool in_pixels = false;            ///< Give pixels, even for a georeferenced image.
};

/// The codec of an output.
enum class Compression { none, jpeg, deflate, zstd, lzw };

/// How to write an image.
struct SaveOptions {
  /// The codec of a TIFF, Zarr or HDF5 output. Unset: zstd for Zarr, else deflate.
  std::optional<Compression> compression;
  std::optional<int> quality;     ///< The JPEG quality, from 1 to 100. Unset: 85.
  std::filesystem::path preview;  ///< Also write a small PNG picture of the result here.
  bool overwrite = false;         ///< Replace the output if it exists.
  /// Also write the regions of a label image here as GeoJSON polygons: in the CRS of a
  /// georeferenced image, and otherwise in the pixels of the source's pyramid level 0.
  std::filesystem::path outlines;
  /// The names of labels 0, 1 and so on. A single name is that of label 1.
  std::vector<std::string> classes;
  bool resume = false;  ///< Continue an interrupted run to Zarr, if there is one.
  /// Also write the measurements of `Image::table` here, as CSV.
  std::filesystem::path table;
  std::string ring;  ///< As for `Image::table`.
};

/// The micro-batch sizes that the planner chooses from: the rows, or images, of one kernel call.
enum class Policy {
  undivided,     ///< All layers advance at the same rate, with one kernel call each.
  power_of_two,  ///< Per layer, 2^k times the rows that its algorithm computes at once.
  all,           ///< Any multiple of those rows is tried, so planning takes longer.
};

/// What the planner minimises: the time within the memory budget, or the memory.
enum class Objective { speed, memory };

/// What a run may use, and how it reports back.
struct Resources {
  /// The memory budget: the bytes that the run may add to the process. 0: a part of the default
  /// budget, which is half of what is available, at most 4 GiB, and which all such runs in the
  /// process share.
  std::int64_t memory = 0;
  /// Count the memory that the process already holds against `memory` too.
  bool whole_process = false;
  int threads = 0;  ///< The thread limit. 0: one for each core that the process may use.
  /// The default memory and threads are divided among this many processes, such as loader workers.
  int processes = 1;
  std::string device = "cpu";  ///< Where to compute: "cpu", "cuda" or "cuda:N".
  /// The bytes that the run may allocate on a GPU. 0: up to half of what is free, at most 16 GiB.
  std::int64_t device_memory = 0;
  /// The folder for temporary files. Empty: $TMPDIR, else the output's folder, else /var/tmp.
  std::filesystem::path scratch;
  std::optional<std::int64_t> workspace;   ///< The limit on one kernel call's scratch bytes.
  Policy policy = Policy::power_of_two;    ///< The micro-batch sizes to choose from.
  Objective objective = Objective::speed;  ///< `memory` uses the smallest budget that works.
  /// `save` and `read` write a timeline here, in the Chrome trace format. It may replace an earlier
  /// trace, but no other file.
  std::filesystem::path trace;

  /// Is polled often, by all of the run's threads at once. If it returns true, the run throws an
  /// Error of the kind `cancelled`.
  std::function<bool()> cancelled;
  /// Receives the progress, from 0 to 1. It is called on any thread, but on one at a time.
  std::function<void(std::string_view stage, double fraction)> on_progress;
  /// Receives each warning. It is called on any thread, but never during another call of it or of
  /// `on_progress`.
  std::function<void(std::string_view message)> on_warning;
  Wording wording;  ///< How warnings spell options.
};

/// What a run did.
struct Report {
  std::int64_t memory = 0;         ///< The budget, in bytes.
  int threads = 0;                 ///< The threads used, which a tight budget can lower.
  std::int64_t tiles_decoded = 0;  ///< The tiles decoded from the inputs.
  std::int64_t tiles_encoded = 0;  ///< The tiles encoded for the output.
  std::int64_t tiles_resumed = 0;  ///< The tiles reused from an interrupted run.
  std::int64_t scratch_bytes = 0;  ///< The size of the temporary files.
  /// The vertical bands that images were cut into for networks, summed over all traversals
  /// of the image.
  std::int64_t strips = 0;
  std::vector<std::string> warnings;  ///< One line for each warning.
  std::int64_t device_memory = 0;     ///< The budget on a GPU in bytes, or 0.
  std::int64_t device_peak = 0;       ///< The most bytes that were in use on the GPU.
  std::int64_t objects = 0;           ///< The objects or the boxes that were found.
};

/// Measurements, with a row for each object or detection.
struct Table {
  std::vector<std::int64_t> ids;      ///< Each row's label, or its number among the detections.
  std::vector<std::int32_t> classes;  ///< Each row's class.
  std::map<std::int32_t, std::string> class_names;  ///< The names of those classes that have one.
  std::vector<std::string> names;                   ///< The names of the other columns.
  std::vector<std::vector<double>> columns;         ///< Their values. NaN stands for no value.
  std::string unit;  ///< That of objects' lengths: "um", "mm", "m" or "px".
  Report report;     ///< What the run did.
};

}  // namespace tilewise
