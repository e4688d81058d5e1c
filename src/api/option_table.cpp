#include "api/option_table.hpp"

#include <algorithm>
#include <cctype>
#include <climits>
#include <cmath>

#include "backend/device.hpp"
#include "base/units.hpp"
#include "io/create.hpp"
#include "objects/detect/heads.hpp"
#include "objects/methods/methods.hpp"
#include "platform/text_file.hpp"
#include "transform/colour/normalize.hpp"
#include "transform/geometry/orientation.hpp"
#include "transform/steps/steps.hpp"

namespace tilewise {
namespace {

using Topic = Option::Topic;
using Text = std::string_view;
using Line = FingerprintLine;

constexpr bool kRepeats = true;
constexpr Text kActivations[] = {"none", "sigmoid", "softmax"};
constexpr Text kBlends[] = {"constant", "gaussian"};
constexpr Text kPolicies[] = {"undivided", "power-of-two", "all"};
constexpr Text kObjectives[] = {"speed", "memory"};

// The option cannot change the pixels or the bytes of an output.
void no_effect(Line& /*line*/, const Settings& /*settings*/) {}
// The option becomes an operation on the image, which adds a line of its own to the fingerprint.
void has_own_line(Line& /*line*/, const Settings& /*settings*/) {}

template <class Enum>
std::string name_in(std::span<const Text> names, std::optional<Enum> choice) {
  return choice ? std::string(names[static_cast<int>(*choice)]) : "";
}

std::optional<std::int64_t> unless_first(std::optional<std::int64_t> index) {
  return index == 0 ? std::nullopt : index;
}

void add_input(Settings& settings, Text given) {
  const size_t sign = given.find('=');
  if (sign == Text::npos) throw UsageError("give NAME=FILE");
  if (!settings.inputs.emplace(given.substr(0, sign), given.substr(sign + 1)).second)
    throw UsageError("this input is given twice");
}

std::vector<std::string> read_lines(Text path) {
  const std::string content = read_text(path, kMiB, "a list of names");
  std::vector<std::string> lines;
  for (const Text line : split(content, '\n')) lines.emplace_back(trimmed(line));
  while (!lines.empty() && lines.back().empty()) lines.pop_back();
  if (lines.empty()) throw UsageError("the file has no names");
  return lines;
}

// Journals and receipts hold fingerprints, so the rows that add to them must keep their order.
constexpr Option kOptions[] = {
    {Topic::input, "axes", "LETTERS", "The axes of a file that does not say, such as zyx or tcyx",
     [](Settings& s, Text v) { s.open.axes = v; },
     [](Line& line, const Settings& s) { line.add(s.open.axes); }},
    {Topic::input, "source-mpp", "M[,M,M]",
     "The input's pixel size, as for --mpp, if it does not say",
     [](Settings& s, Text v) { s.open.source_mpp = parse_lengths(v); },
     [](Line& line, const Settings& s) { line.add(s.open.source_mpp); }},
    {Topic::input, "skip-damaged", "", "Fill damaged tiles with the background, and list them",
     [](Settings& s, Text) { s.open.skip_damaged = true; },
     [](Line& line, const Settings& s) { line.add(s.open.skip_damaged); }},
    {Topic::input, "series", "N", "Which of the file's images, from 0",
     [](Settings& s, Text v) { s.open.series = parse_number<std::int64_t>(v); },
     [](Line& line, const Settings& s) { line.add(unless_first(s.open.series)); }},
    {Topic::input, "time", "N", "Only this time point, from 0 (default: all)",
     [](Settings& s, Text v) { s.open.time = parse_number<std::int64_t>(v); },
     [](Line& line, const Settings& s) { line.add(unless_first(s.open.time)); }},
    {Topic::input, "channels", "C[,C...]", "Read only these channels, by name or by number from 0",
     [](Settings& s, Text v) { s.open.channels = parse_names(v); },
     [](Line& line, const Settings& s) { line.add(join(s.open.channels)); }},
    {Topic::input, "raw", "", "Keep the stored values: apply no palette, inversion or scaling",
     [](Settings& s, Text) { s.open.raw = true; },
     [](Line& line, const Settings& s) { line.add(s.open.raw); }},

    {Topic::geometry, "level", "N", "Read this level of the pyramid",
     [](Settings& s, Text v) { s.geometry.level = parse_number<int>(v); },
     [](Line& line, const Settings& s) { line.add(s.geometry.level); }},
    {Topic::geometry, "crop", "X,Y[,Z],W,H[,D]", "Keep this box, which may reach past the image",
     [](Settings& s, Text v) { s.geometry.crop = parse_numbers<std::int64_t>(v); },
     [](Line& line, const Settings& s) { line.add(s.geometry.crop); }},
    {Topic::geometry, "scale", "F[,F,F]", "Zoom by this factor",
     [](Settings& s, Text v) { s.geometry.scale = parse_numbers<double>(v); },
     [](Line& line, const Settings& s) { line.add(s.geometry.scale); }},
    {Topic::geometry, "mpp", "M[,M,M]",
     "Zoom to this pixel size: micrometres, or such as 1.5mm or 20m",
     [](Settings& s, Text v) { s.geometry.mpp = parse_lengths(v); },
     [](Line& line, const Settings& s) { line.add(s.geometry.mpp); }},
    {Topic::geometry, "flip", "x|y|z", "Mirror along an axis, or along several, such as xy",
     [](Settings& s, Text v) {
       std::ranges::remove_copy(v, std::back_inserter(s.geometry.flip), ',');
     },
     [](Line& line, const Settings& s) { line.add(s.geometry.flip); }, kRepeats},
    {Topic::geometry, "rotate", "DEG", "Turn anticlockwise about the centre",
     [](Settings& s, Text v) { s.geometry.rotate = parse_number<double>(v); },
     [](Line& line, const Settings& s) {
       line.add(s.geometry.rotate != 0 ? exact_text(s.geometry.rotate) : "");
     }},
    {Topic::geometry, "expand", "", "Grow the image to hold the rotated corners",
     [](Settings& s, Text) { s.geometry.expand = true; },
     [](Line& line, const Settings& s) { line.add(s.geometry.expand); }},
    {Topic::geometry, "interp", "FILTER", "nearest, linear (default), cubic or lanczos",
     [](Settings& s, Text v) {
       s.geometry.interpolation = parse_choice<Interpolation>(v, kFilters);
     },
     [](Line& line, const Settings& s) { line.add(name_in(kFilters, s.geometry.interpolation)); }},
    {Topic::geometry, "border", "RULE",
     "Outside the image: constant, edge, reflect or wrap (default: edge for a resize, else "
     "constant)",
     [](Settings& s, Text v) { s.geometry.border = parse_choice<Border>(v, kBorders); },
     [](Line& line, const Settings& s) { line.add(name_in(kBorders, s.geometry.border)); }},
    {Topic::geometry, "fill", "V[,V...]", "The constant border (default: white for slides, else 0)",
     [](Settings& s, Text v) { s.geometry.fill = parse_numbers<double>(v); },
     [](Line& line, const Settings& s) { line.add(s.geometry.fill); }},
    {Topic::geometry, "labels", "", "Pixels are classes: never blend them",
     [](Settings& s, Text) { s.geometry.labels = true; },
     [](Line& line, const Settings& s) { line.add(s.geometry.labels); }},

    {Topic::steps, "step", "NAME[:ARG...]", "Take a step from the list below; repeat for more",
     [](Settings& s, Text v) { s.steps.push_back(parse_step(v)); }, has_own_line, kRepeats},

    {Topic::augmentation, "augment", "FILE", "Last, apply the random augmentations in this file",
     [](Settings& s, Text v) { s.augment = v; }, has_own_line},
    {Topic::augmentation, "seed", "N", "The random seed of --augment (default: 0)",
     [](Settings& s, Text v) { s.seed = parse_number<std::uint64_t>(v); }, has_own_line},

    {Topic::network, "input", "NAME=FILE", "Another input of the model; repeat for more", add_input,
     has_own_line, kRepeats},
    {Topic::network, "output", "NAME[,NAME...]",
     "Which of the model's outputs (default: the first); several are joined",
     [](Settings& s, Text v) { s.infer.output = v; },
     [](Line& line, const Settings& s) { line.add(s.infer.output); }},
    {Topic::network, "normalize", "MODE", "none, unit, imagenet, standard or percentile:LO,HI",
     [](Settings& s, Text v) { s.infer.normalize = parse_normalization(v); },
     [](Line& line, const Settings& s) {
       line.add(to_text(s.infer.normalize.value_or(Normalization{})));
     }},
    {Topic::network, "mean", "A[,B,C]", "Subtract this after --normalize",
     [](Settings& s, Text v) { s.infer.mean = parse_numbers<double>(v); },
     [](Line& line, const Settings& s) { line.add(s.infer.mean); }},
    {Topic::network, "std", "A[,B,C]", "Divide by this after --mean",
     [](Settings& s, Text v) { s.infer.std = parse_numbers<double>(v); },
     [](Line& line, const Settings& s) { line.add(s.infer.std); }},
    {Topic::network, "activation", "NAME",
     "sigmoid, softmax or none, in place of the model's postprocessing",
     [](Settings& s, Text v) {
       s.infer.activation = parse_choice<OutputActivation>(v, kActivations);
     },
     [](Line& line, const Settings& s) {
       if (s.infer.activation) line.add_word(name_in(kActivations, s.infer.activation), true);
     }},
    {Topic::network, "argmax", "", "Write the index of the largest channel",
     [](Settings& s, Text) { s.infer.argmax = true; },
     [](Line& line, const Settings& s) { line.add(s.infer.argmax); }},
    {Topic::network, "threshold", "T", "Write 1 where the output is above T, else 0",
     [](Settings& s, Text v) { s.infer.threshold = parse_number<double>(v); },
     [](Line& line, const Settings& s) { line.add(s.infer.threshold); }},
    {Topic::network, "window", "SIZE[,H,D]",
     "Run the model on patches of this size, or in infer whole for no windows",
     [](Settings& s, Text v) {
       s.infer.whole = v == "whole";
       if (!s.infer.whole) s.infer.window = parse_numbers<std::int64_t>(v);
     },
     [](Line& line, const Settings& s) {
       line.add(s.infer.window);
       line.add_word("whole", s.infer.whole);
     }},
    {Topic::network, "overlap", "F",
     "The windows' overlap (default: 0.25; 0.5 for a model's own; 0 for a heat map; 0.2 in detect)",
     [](Settings& s, Text v) { s.infer.overlap = parse_number<double>(v); },
     [](Line& line, const Settings& s) { line.add(s.infer.overlap); }},
    {Topic::network, "blend", "NAME",
     "The windows' weights: constant, or gaussian (default for a model's own)",
     [](Settings& s, Text v) { s.infer.blend = parse_choice<Blend>(v, kBlends); },
     [](Line& line, const Settings& s) {
       line.add_word("gaussian", s.infer.blend == Blend::gaussian);
     }},
    {Topic::tissue, "tissue", "", "Skip blank glass, which becomes white, or 0 after a network",
     [](Settings& s, Text) { s.tissue = s.infer.tissue = true; },
     [](Line& line, const Settings& s) { line.add(s.infer.tissue); }},
    {Topic::network, "tta", "", "Average the model's output over all flips of the image",
     [](Settings& s, Text) { s.infer.tta = true; },
     [](Line& line, const Settings& s) { line.add(s.infer.tta); }},
    {Topic::network, "planes", "", "Run a 2-D model on each plane of a volume, or of a batch",
     [](Settings& s, Text) { s.infer.planes = true; },
     [](Line& line, const Settings& s) { line.add(s.infer.planes); }},
    {Topic::network, "saliency", "N",
     "Write the gradient of output channel N with respect to the input",
     [](Settings& s, Text v) { s.infer.saliency = parse_number<int>(v); },
     [](Line& line, const Settings& s) { line.add(s.infer.saliency); }},
    {Topic::network, "orientation", "CODES",
     "Reorient a scan for the model, such as to RAS, or none",
     [](Settings& s, Text v) {
       if (v != "none") check_orientation(v);
       s.infer.orientation = v;
     },
     [](Line& line, const Settings& s) { line.add(s.infer.orientation); }},
    {Topic::network, "model-axes", "LETTERS", "The axes of the model's input, such as bcxyz",
     [](Settings& s, Text v) { s.infer.model_axes = v; },
     [](Line& line, const Settings& s) { line.add(s.infer.model_axes); }},
    {Topic::network, "precision", "NAME",
     "fp32 (default), fast, bf16, or on a GPU also tf32 or fp16",
     [](Settings& s, Text v) { s.infer.precision = parse_choice<Precision>(v, kPrecisionNames); },
     [](Line& line, const Settings& s) {
       line.add_word(name_of(s.infer.precision), s.infer.precision != Precision::fp32);
     }},

    {Topic::objects, "objects", "METHOD[:ARG...]",
     "Last, number the objects by a method from the list below",
     [](Settings& s, Text v) {
       s.infer.objects = v == "none" ? Step{"none"} : objects::parse_method(v);
     },
     has_own_line},

    {Topic::detection, "head", "NAME",
     "yolov5, yolov8, obb, nms-free, nms-free-obb or fastestdet (default: by the output's shape)",
     [](Settings& s, Text v) {
       s.detect.head = parse_choice<DetectorHead>(v, objects::kHeadNames);
     },
     no_effect},
    {Topic::detection, "score", "S",
     "Keep the boxes that score above this (default: 0.25; FastestDet 0.65)",
     [](Settings& s, Text v) { s.detect.score = parse_between(v, 0.0, 1.0); }, no_effect},
    {Topic::detection, "iou", "F",
     "Suppress boxes of one window above this IoU (default: 0.7; FastestDet 0.45)",
     [](Settings& s, Text v) { s.detect.iou = parse_between(v, 0.0, 1.0); }, no_effect},
    {Topic::detection, "merge", "F",
     "Merge boxes of different windows that share more of the smaller (default: 0.5)",
     [](Settings& s, Text v) { s.detect.merge = parse_between(v, 0.0, 1.0); }, no_effect},
    {Topic::detection, "names", "FILE", "The classes' names, one on each line",
     [](Settings& s, Text v) { s.detect.classes = read_lines(v); }, no_effect},
    {Topic::detection, "pixels", "", "Give pixels, and not a map's coordinates",
     [](Settings& s, Text) { s.detect.in_pixels = true; }, no_effect},

    {Topic::output, "compression", "CODEC",
     "none, jpeg, deflate, zstd or lzw, as the format allows",
     [](Settings& s, Text v) {
       s.save.compression = parse_choice<Compression>(v, kCompressionNames);
     },
     [](Line& line, const Settings& s) {
       line.add(name_in(kCompressionNames, s.save.compression));
     }},
    {Topic::output, "quality", "Q", "For JPEG: 1 to 100 (default: 85)",
     [](Settings& s, Text v) { s.save.quality = parse_number<int>(v); },
     [](Line& line, const Settings& s) { line.add(s.save.quality); }},
    {Topic::output, "preview", "FILE.png", "Also write a small picture of the result",
     [](Settings& s, Text v) { s.save.preview = v; }, no_effect},
    {Topic::output, "outlines", "FILE.geojson",
     "Also write labels as polygons, for QuPath or a GIS",
     [](Settings& s, Text v) { s.save.outlines = v; }, no_effect},
    {Topic::output, "classes", "NAME[,NAME...]",
     "The names of labels 0, 1, ...; a single one is label 1's",
     [](Settings& s, Text v) { s.save.classes = parse_names(v); },
     [](Line& line, const Settings& s) { line.add(join(s.save.classes, "\n")); }},
    {Topic::output, "table", "FILE.csv",
     "Also write a row of measurements for each object or label",
     [](Settings& s, Text v) { s.save.table = v; }, no_effect},
    {Topic::output, "ring", "WIDTH", "Measure a ring round each object too: pixels, or such as 2um",
     [](Settings& s, Text v) { s.save.ring = v; },
     [](Line& line, const Settings& s) { line.add(s.save.ring); }},
    {Topic::output, "intensity", "FILE", "Measure this image's channels, and not the input's",
     [](Settings& s, Text v) { s.intensity = v; }, has_own_line},

    {Topic::restart, "resume", "", "Continue interrupted training, or a run to Zarr",
     [](Settings& s, Text) { s.save.resume = true; }, no_effect},
    {Topic::restart, "overwrite", "", "Replace the output if it exists",
     [](Settings& s, Text) { s.save.overwrite = true; }, no_effect},

    {Topic::plot, "plot", "FILE.svg", "Draw the predicted time against the budget, or the ranks",
     [](Settings& s, Text v) { s.plot = v; }, no_effect},

    {Topic::resources, "memory", "SIZE", "Peak memory (default: half of what is free, at most 4G)",
     [](Settings& s, Text v) { s.resources.memory = parse_size(v); }, no_effect},
    {Topic::resources, "threads", "N", "Use at most this many threads (default: all cores)",
     [](Settings& s, Text v) { s.resources.threads = parse_between(v, 1, INT_MAX); }, no_effect},
    {Topic::resources, "device", "NAME", "Where to compute: cpu (default), cuda or cuda:N",
     [](Settings& s, Text v) { s.resources.device = parse_device(v); }, no_effect},
    {Topic::resources, "device-memory", "SIZE",
     "Peak memory on a GPU (default: up to half of what is free, at most 16G)",
     [](Settings& s, Text v) { s.resources.device_memory = parse_size(v); }, no_effect},
    {Topic::resources, "scratch", "DIR",
     "The folder for temporary files (default: $TMPDIR, or beside the output)",
     [](Settings& s, Text v) { s.resources.scratch = v; }, no_effect},
    {Topic::resources, "objective", "NAME", "speed (default), or memory: use the least that works",
     [](Settings& s, Text v) { s.resources.objective = parse_choice<Objective>(v, kObjectives); },
     no_effect},
    {Topic::resources, "workspace", "SIZE", "The most scratch memory for one call of a layer",
     [](Settings& s, Text v) { s.resources.workspace = parse_size(v, 0); }, no_effect},
    {Topic::resources, "policy", "NAME",
     "Micro-batch sizes: undivided, power-of-two (default) or all",
     [](Settings& s, Text v) { s.resources.policy = parse_choice<Policy>(v, kPolicies); },
     no_effect},

    {Topic::trace, "trace", "FILE.json", "Write a timeline of the run, which Perfetto opens",
     [](Settings& s, Text v) { s.resources.trace = v; }, no_effect},
};

std::string line_of(std::string line, const Settings& settings,
                    std::initializer_list<Topic> topics) {
  for (const Option& option : all_options()) {
    FingerprintLine own(line, option.name);
    if (std::ranges::count(topics, option.topic) > 0) option.fingerprint.add(own, settings);
  }
  return line;
}

}  // namespace

std::span<const Option> all_options() { return kOptions; }

const Option& find_option(std::string_view name) {
  const auto* found = std::ranges::find(kOptions, name, &Option::name);
  if (found == std::end(kOptions)) throw UsageError(option(name), "there is no such option");
  return *found;
}

std::int64_t parse_size(std::string_view given, double min) {
  std::string upper(trimmed(given));
  for (char& c : upper) c = static_cast<char>(std::toupper(static_cast<unsigned char>(c)));
  const size_t digits = std::min(upper.find_first_not_of("0123456789."), upper.size());
  const std::string_view unit = trimmed(std::string_view(upper).substr(digits));
  const size_t power = unit.empty() ? 0 : std::string_view("BKMGT").find(unit.front());
  const std::string_view rest = unit.substr(unit.empty() ? 0 : 1);
  if (digits > 0 && power != std::string_view::npos &&
      (rest.empty() || (power > 0 && (rest == "B" || rest == "IB")))) {
    const double bytes = std::ldexp(parse_number<double>(std::string_view(upper).substr(0, digits)),
                                    10 * static_cast<int>(power));
    if (bytes >= min && bytes <= 0x1p56) return static_cast<std::int64_t>(bytes);
  }
  throw UsageError("give a size such as 512M or 2G");
}

std::string parse_device(std::string_view given) {
  gpu_number(given);
  return std::string(given);
}

std::vector<std::string> parse_names(std::string_view given) {
  std::vector<std::string> all(1);
  for (size_t i = 0; i < given.size(); ++i) {
    const bool escapes = given.substr(i).starts_with("\\,") || given.substr(i).starts_with("\\\\");
    if (given[i] == ',') {
      all.emplace_back();
    } else {
      all.back() += given[escapes ? ++i : i];
    }
  }
  for (std::string& name : all) name = std::string(trimmed(name));
  return all;
}

std::string fingerprint_line(const OpenOptions& options) {
  return line_of("open", {.open = options}, {Topic::input});
}

std::string fingerprint_line(const Geometry& geometry) {
  return line_of("geometry", {.geometry = geometry}, {Topic::geometry});
}

std::string fingerprint_line(const InferOptions& options) {
  return line_of("network", {.infer = options}, {Topic::network, Topic::tissue});
}

std::string fingerprint_line(const SaveOptions& options) {
  return line_of("save", {.save = options}, {Topic::output});
}

}  // namespace tilewise
