#include "api/option_table.hpp"

#include <algorithm>
#include <array>
#include <cctype>
#include <climits>
#include <cmath>

#include "backend/device.hpp"
#include "base/parse.hpp"
#include "base/units.hpp"
#include "io/create.hpp"
#include "transform/colour/normalize.hpp"
#include "transform/geometry/orientation.hpp"
#include "transform/steps/steps.hpp"

namespace tilewise {
namespace {

using Topic = Option::Topic;
using Text = std::string_view;

constexpr bool kRepeats = true;
constexpr Text kActivations[] = {"none", "sigmoid", "softmax"};
constexpr Text kBlends[] = {"constant", "gaussian"};
constexpr Text kPolicies[] = {"undivided", "power-of-two", "all"};
constexpr Text kObjectives[] = {"speed", "memory"};

std::int64_t size(Text given, double least = 1) {
  std::string upper(trimmed(given));
  for (char& c : upper) c = static_cast<char>(std::toupper(static_cast<unsigned char>(c)));
  const size_t digits = std::min(upper.find_first_not_of("0123456789."), upper.size());
  const Text unit = trimmed(Text(upper).substr(digits));
  const size_t power = unit.empty() ? 0 : Text("BKMGT").find(unit.front());
  const Text rest = unit.substr(unit.empty() ? 0 : 1);
  if (digits > 0 && power != Text::npos &&
      (rest.empty() || (power > 0 && (rest == "B" || rest == "IB")))) {
    const double bytes = std::ldexp(parse_number<double>(Text(upper).substr(0, digits)),
                                    10 * static_cast<int>(power));
    if (bytes >= least && bytes <= 0x1p56) return static_cast<std::int64_t>(bytes);
  }
  fail(ErrorKind::usage, "give a size such as 512M or 2G");
}

template <class T>
T between(Text given, T least, T most) {
  const T value = parse_number<T>(given);
  if (value >= least && value <= most) return value;
  if (most == std::numeric_limits<T>::max()) fail(ErrorKind::usage, "give {} or more", least);
  fail(ErrorKind::usage, "give {} to {}", least, most);
}

int port(Text given) { return between(given, 0, 65535); }
double duration(Text given) { return between(given, 0.001, 1e6); }

void add_shape(Settings& settings, Text given) {
  const size_t sign = given.rfind('=');
  if (sign == Text::npos) fail(ErrorKind::usage, "give NAME=N,N,...");
  std::vector<Index>& shape = settings.load.shapes[std::string(given.substr(0, sign))] = {};
  for (const Text side : split(given.substr(sign + 1), ','))
    shape.push_back(between<Index>(side, 1, kGiB));
}

std::string device(Text given) {
  gpu_number(given);
  return std::string(given);
}

// A backslash keeps the comma or the backslash after it within a name.
std::vector<std::string> names(Text given) {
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

void add_input(Settings& settings, Text given) {
  const size_t sign = given.find('=');
  if (sign == Text::npos) fail(ErrorKind::usage, "give NAME=FILE");
  if (!settings.inputs.emplace(given.substr(0, sign), given.substr(sign + 1)).second)
    fail(ErrorKind::usage, "this input is given twice");
}

constexpr Option kOptions[] = {
    {Topic::input, "axes", "LETTERS", "The axes of a file that does not say, such as zyx or tcyx",
     [](Settings& s, Text v) { s.open.axes = v; }},
    {Topic::input, "source-mpp", "M[,M,M]",
     "The input's pixel size, as for --mpp, if it does not say",
     [](Settings& s, Text v) { s.open.source_mpp = parse_lengths(v); }},
    {Topic::input, "skip-damaged", "", "Fill damaged tiles with the background, and list them",
     [](Settings& s, Text) { s.open.skip_damaged = true; }},
    {Topic::input, "series", "N", "Which of the file's images, from 0",
     [](Settings& s, Text v) { s.open.series = parse_number<std::int64_t>(v); }},
    {Topic::input, "time", "N", "Only this time point, from 0 (default: all)",
     [](Settings& s, Text v) { s.open.time = parse_number<std::int64_t>(v); }},
    {Topic::input, "channels", "C[,C...]", "Read only these, by name or by number from 0",
     [](Settings& s, Text v) { s.open.channels = names(v); }},
    {Topic::input, "raw", "", "Keep the stored values: apply no palette, inversion or scaling",
     [](Settings& s, Text) { s.open.raw = true; }},

    {Topic::geometry, "level", "N", "Read this level of the pyramid",
     [](Settings& s, Text v) { s.geometry.level = parse_number<int>(v); }},
    {Topic::geometry, "crop", "X,Y[,Z],W,H[,D]", "Keep this box, which may reach past the image",
     [](Settings& s, Text v) { s.geometry.crop = parse_numbers<std::int64_t>(v); }},
    {Topic::geometry, "scale", "F[,F,F]", "Zoom by this factor",
     [](Settings& s, Text v) { s.geometry.scale = parse_numbers<double>(v); }},
    {Topic::geometry, "mpp", "M[,M,M]",
     "Zoom to this pixel size: micrometres, or such as 1.5mm or 20m",
     [](Settings& s, Text v) { s.geometry.mpp = parse_lengths(v); }},
    {Topic::geometry, "flip", "x|y|z", "Mirror along an axis, or along several, such as xy",
     [](Settings& s, Text v) {
       std::ranges::remove_copy(v, std::back_inserter(s.geometry.flip), ',');
     },
     kRepeats},
    {Topic::geometry, "rotate", "DEG", "Turn anticlockwise about the centre",
     [](Settings& s, Text v) { s.geometry.rotate = parse_number<double>(v); }},
    {Topic::geometry, "expand", "", "Grow the image to hold the rotated corners",
     [](Settings& s, Text) { s.geometry.expand = true; }},
    {Topic::geometry, "interp", "FILTER", "nearest, linear (default), cubic or lanczos",
     [](Settings& s, Text v) {
       s.geometry.interpolation = parse_choice<Interpolation>(v, kFilters);
     }},
    {Topic::geometry, "border", "RULE",
     "Outside the image: constant, edge, reflect or wrap (default: edge for a resize, else "
     "constant)",
     [](Settings& s, Text v) { s.geometry.border = parse_choice<Border>(v, kBorders); }},
    {Topic::geometry, "fill", "V[,V...]", "The constant border (default: white for slides, else 0)",
     [](Settings& s, Text v) { s.geometry.fill = parse_numbers<double>(v); }},
    {Topic::geometry, "labels", "", "Pixels are classes: never blend them",
     [](Settings& s, Text) { s.geometry.labels = true; }},

    {Topic::steps, "step", "NAME[:ARG...]", "Take a step from the list below; repeat for more",
     [](Settings& s, Text v) { s.steps.push_back(parse_step(v)); }, kRepeats},

    {Topic::tissue, "tissue", "", "Skip blank glass, which becomes white, or 0 after a network",
     [](Settings& s, Text) { s.tissue = s.infer.tissue = true; }},
    {Topic::augmentation, "augment", "FILE", "Last, apply one draw of the pipeline in this file",
     [](Settings& s, Text v) { s.augment = v; }},
    {Topic::augmentation, "seed", "N", "Which draw (default: 0)",
     [](Settings& s, Text v) { s.seed = parse_number<std::uint64_t>(v); }},

    {Topic::network, "input", "NAME=FILE", "Another input of the model; repeat for more", add_input,
     kRepeats},
    {Topic::network, "output", "NAME[,NAME...]",
     "Which of the model's outputs (default: the first); several are joined",
     [](Settings& s, Text v) { s.infer.output = v; }},
    {Topic::network, "normalize", "MODE", "none, unit, imagenet, standard or percentile:LO,HI",
     [](Settings& s, Text v) { s.infer.normalize = parse_normalization(v); }},
    {Topic::network, "mean", "A[,B,C]", "Subtract this after --normalize",
     [](Settings& s, Text v) { s.infer.mean = parse_numbers<double>(v); }},
    {Topic::network, "std", "A[,B,C]", "Divide by this after --mean",
     [](Settings& s, Text v) { s.infer.std = parse_numbers<double>(v); }},
    {Topic::network, "activation", "NAME",
     "sigmoid, softmax or none, in place of the model's postprocessing",
     [](Settings& s, Text v) {
       s.infer.activation = parse_choice<OutputActivation>(v, kActivations);
     }},
    {Topic::network, "argmax", "", "Write the index of the largest channel",
     [](Settings& s, Text) { s.infer.argmax = true; }},
    {Topic::network, "threshold", "T", "Write 1 where the output is above T, else 0",
     [](Settings& s, Text v) { s.infer.threshold = parse_number<double>(v); }},
    {Topic::network, "saliency", "N", "Write the gradient of output channel N by the input",
     [](Settings& s, Text v) { s.infer.saliency = parse_number<int>(v); }},
    {Topic::network, "tta", "", "Average the model's output over all flips of the image",
     [](Settings& s, Text) { s.infer.tta = true; }},
    {Topic::network, "window", "SIZE[,H,D]", "Run the model on patches of this size, or say whole",
     [](Settings& s, Text v) {
       s.infer.whole = v == "whole";
       if (!s.infer.whole) s.infer.window = parse_numbers<std::int64_t>(v);
     }},
    {Topic::network, "overlap", "F",
     "Of the windows (default: 0.25; 0.5 for the model's own; 0 for a heat map)",
     [](Settings& s, Text v) { s.infer.overlap = parse_number<double>(v); }},
    {Topic::network, "blend", "NAME", "Their weights: constant, or gaussian as for the model's own",
     [](Settings& s, Text v) { s.infer.blend = parse_choice<Blend>(v, kBlends); }},
    {Topic::network, "planes", "", "Run a 2-D model on each plane of a volume, or of a batch",
     [](Settings& s, Text) { s.infer.planes = true; }},
    {Topic::network, "orientation", "CODES",
     "Turn a scan to this for the model, such as RAS, or none",
     [](Settings& s, Text v) {
       if (v != "none") check_orientation(v);
       s.infer.orientation = v;
     }},
    {Topic::network, "model-axes", "LETTERS", "Those of the model's input, such as bcxyz",
     [](Settings& s, Text v) { s.infer.model_axes = v; }},
    {Topic::network, "precision", "NAME",
     "fp32 (default), or the faster bf16, or on a GPU tf32 or fp16",
     [](Settings& s, Text v) { s.infer.precision = parse_choice<Precision>(v, kPrecisionNames); }},

    {Topic::output, "compression", "CODEC",
     "none, jpeg, deflate, zstd or lzw, as the format allows",
     [](Settings& s, Text v) {
       s.save.compression = parse_choice<Compression>(v, kCompressionNames);
     }},
    {Topic::output, "quality", "Q", "For JPEG: 1 to 100 (default: 85)",
     [](Settings& s, Text v) { s.save.quality = parse_number<int>(v); }},
    {Topic::output, "preview", "FILE.png", "Also write a small picture of the result",
     [](Settings& s, Text v) { s.save.preview = v; }},
    {Topic::output, "outlines", "FILE.geojson",
     "Also write labels as polygons, for QuPath or a GIS",
     [](Settings& s, Text v) { s.save.outlines = v; }},
    {Topic::output, "classes", "NAME[,NAME...]",
     "The names of labels 0, 1, ...; a single one is label 1's",
     [](Settings& s, Text v) { s.save.classes = names(v); }},
    {Topic::restart, "resume", "", "Continue interrupted training, or a run to Zarr",
     [](Settings& s, Text) { s.save.resume = true; }},
    {Topic::restart, "overwrite", "", "Replace the output if it exists",
     [](Settings& s, Text) { s.save.overwrite = true; }},

    {Topic::plot, "plot", "FILE.svg", "Draw the predicted time against the budget, or the ranks",
     [](Settings& s, Text v) { s.plot = v; }},
    {Topic::plot, "ranks", "N", "Predict a config's training on this many ranks",
     [](Settings& s, Text v) { s.ranks = between(v, 1, RankGrid::kMaxRanks); }},
    {Topic::plot, "cluster", "FILE.toml", "Their network and speed (default: what tune measured)",
     [](Settings& s, Text v) { s.cluster = v; }},
    {Topic::grid, "grid", "SxDxHxW",
     "Ranks along samples, depth, height and width (default: the fastest)",
     [](Settings& s, Text v) { s.grid = RankGrid::parse(v); }},

    {Topic::service, "host", "ADDRESS", "Listen here (default: 127.0.0.1)",
     [](Settings& s, Text v) { s.serve.host = v; }},
    {Topic::service, "http-port", "N", "Default: 8000. 0 takes any free port",
     [](Settings& s, Text v) { s.serve.http_port = port(v); }},
    {Topic::service, "grpc-port", "N", "Default: 8001",
     [](Settings& s, Text v) { s.serve.grpc_port = port(v); }},
    {Topic::service, "no-token", "", "Listen beyond loopback without a token",
     [](Settings& s, Text) { s.serve.allows_no_token = true; }},
    {Topic::service, "tls-key", "FILE.pem", "The key of --tls-cert",
     [](Settings& s, Text v) { s.serve.tls_key = v; }},
    {Topic::service, "max-request", "SIZE",
     "The largest body, also once it is decompressed (default: 64M)",
     [](Settings& s, Text v) { s.serve.max_request_bytes = size(v); }},
    {Topic::service, "max-queue", "N", "Requests that may wait for one model (default: 256)",
     [](Settings& s, Text v) { s.serve.max_queued = between(v, 1, 1'000'000); }},
    {Topic::service, "queue-timeout", "SECONDS", "How long they may wait (default: 60)",
     [](Settings& s, Text v) { s.serve.queue_timeout = duration(v); }},
    {Topic::service, "client-timeout", "SECONDS", "How long a client may stall (default: 60)",
     [](Settings& s, Text v) { s.serve.client_timeout = duration(v); }},
    {Topic::service, "latency-target", "SECONDS", "What batches are sized for (default: 0.1)",
     [](Settings& s, Text v) { s.serve.latency_target = duration(v); }},
    {Topic::service, "no-batching", "", "Run each request by itself",
     [](Settings& s, Text) { s.serve.batches = false; }},
    {Topic::service, "instances", "N", "Of each model on each device (default: one for 4 threads)",
     [](Settings& s, Text v) { s.serve.instances = between(v, 1, ServeOptions::kMaxInstances); }},
    {Topic::service, "engine", "NAME", "fastest (default), tilewise or onnxruntime",
     [](Settings& s, Text v) { s.serve.engine = parse_choice<EngineChoice>(v, kEngineNames); }},
    {Topic::service, "devices", "NAME[,NAME...]",
     "Several in place of --device, such as cuda:0,cuda:1",
     [](Settings& s, Text v) {
       std::ranges::transform(names(v), std::back_inserter(s.serve.devices), device);
     }},
    {Topic::service, "data-root", "DIR", "Take jobs on the files in this folder",
     [](Settings& s, Text v) { s.serve.data_root = v; }},
    {Topic::service, "job-folder", "DIR",
     "For jobs and results (default: .tilewise-jobs in the root)",
     [](Settings& s, Text v) { s.serve.job_folder = v; }},
    {Topic::service, "job-memory", "SIZE", "Their part of --memory (default: a third)",
     [](Settings& s, Text v) { s.serve.job_memory = size(v); }},

    {Topic::load, "concurrency", "N[,N...]", "Clients, for each trial (default: 1,2,4,8,16,32,64)",
     [](Settings& s, Text v) {
       s.load.concurrency.clear();
       for (const Text count : split(v, ',')) s.load.concurrency.push_back(between(count, 1, 1000));
     }},
    {Topic::load, "seconds", "S", "The length of a trial (default: 3)",
     [](Settings& s, Text v) { s.load.seconds = duration(v); }},
    {Topic::load, "rate", "N", "Send this many requests a second, whatever the answers",
     [](Settings& s, Text v) { s.load.rate = between(v, 0.01, 1e7); }},
    {Topic::load, "shape", "NAME=N,N,...", "That of an input with free sides; repeat for more",
     add_shape, kRepeats},
    {Topic::load, "send-json", "", "For a server that lacks binary tensors",
     [](Settings& s, Text) { s.load.sends_json = true; }},

    {Topic::capacity, "queries", "N", "The load to size for, in queries a second",
     [](Settings& s, Text v) { s.capacity.queries = between(v, 1e-3, 1e12); }},
    {Topic::capacity, "workload", "NAME", "One of those measured (default: mixed, or the only one)",
     [](Settings& s, Text v) { s.capacity.workload = v; }},
    {Topic::capacity, "p99", "SECONDS", "Use only trials whose latency was within this",
     [](Settings& s, Text v) { s.capacity.p99 = duration(v); }},
    {Topic::capacity, "gpu-measurements", "FILE.json", "The same benchmark, from one GPU",
     [](Settings& s, Text v) { s.capacity.gpu_measurements = v; }},

    {Topic::chart, "plot", "FILE.svg", "Draw the result", [](Settings& s, Text v) { s.plot = v; }},
    {Topic::chart, "overwrite", "", "Replace the plot if it exists",
     [](Settings& s, Text) { s.save.overwrite = true; }},

    {Topic::credentials, "token-file", "FILE", "Holds the bearer token (default: $TILEWISE_TOKEN)",
     [](Settings& s, Text v) { s.credentials.token_file = v; }},
    {Topic::credentials, "tls-cert", "FILE.pem",
     "The server's certificate chain, or one for a client to trust",
     [](Settings& s, Text v) { s.credentials.certificate = v; }},

    {Topic::resources, "memory", "SIZE", "Peak memory (default: half of what is free, at most 4G)",
     [](Settings& s, Text v) { s.resources.memory = size(v); }},
    {Topic::resources, "threads", "N", "Use at most this many (default: all cores)",
     [](Settings& s, Text v) { s.resources.threads = between(v, 1, INT_MAX); }},
    {Topic::resources, "device", "NAME", "Where to compute: cpu (default), cuda or cuda:N",
     [](Settings& s, Text v) { s.resources.device = device(v); }},
    {Topic::resources, "device-memory", "SIZE",
     "Peak memory on a GPU (default: up to half of what is free, at most 16G)",
     [](Settings& s, Text v) { s.resources.device_memory = size(v); }},
    {Topic::resources, "scratch", "DIR",
     "For temporary files (default: $TMPDIR, or beside the output)",
     [](Settings& s, Text v) { s.resources.scratch = v; }},
    {Topic::resources, "objective", "NAME", "speed (default), or memory: use the least that works",
     [](Settings& s, Text v) { s.resources.objective = parse_choice<Objective>(v, kObjectives); }},
    {Topic::resources, "workspace", "SIZE", "The most scratch memory for one call of a layer",
     [](Settings& s, Text v) { s.resources.workspace = size(v, 0); }},
    {Topic::resources, "policy", "NAME", "Sizes of steps: undivided, power-of-two (default) or all",
     [](Settings& s, Text v) { s.resources.policy = parse_choice<Policy>(v, kPolicies); }},
    {Topic::trace, "trace", "FILE.json", "Write a timeline of the run, which Perfetto opens",
     [](Settings& s, Text v) { s.resources.trace = v; }},
};

}  // namespace

void Option::set(Settings& settings, std::string_view given) const {
  with_error_context(text("--{} {}", name, given), [&] { parse(settings, given); });
}

std::span<const Option> all_options() { return kOptions; }

const Option& find_option(std::string_view name) {
  const auto* found = std::ranges::find(kOptions, name, &Option::name);
  if (found == std::end(kOptions)) fail(ErrorKind::usage, "--{}: there is no such option", name);
  return *found;
}

}  // namespace tilewise
