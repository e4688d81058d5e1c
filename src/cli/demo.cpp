// `tilewise demo` draws a slide, segments it with a network whose weights are set, and counts
// nuclei.

#include <cmath>

#include "api/state.hpp"
#include "array/array.hpp"
#include "base/error.hpp"
#include "base/grid.hpp"
#include "cli/results.hpp"
#include "model/model_file.hpp"
#include "platform/machine.hpp"

namespace tilewise::cli {
namespace {

namespace fs = std::filesystem;

constexpr Index kSlideSide = 12288;
constexpr Index kDefaultBudget = 96 * kMiB;
constexpr double kDegrees = 30;
constexpr int kNucleusClass = 2;

using Colour = std::array<double, 3>;

constexpr Colour kGlass = {244, 243, 245};
constexpr Colour kStroma = {232, 160, 200};
constexpr Colour kNucleus = {92, 52, 140};
constexpr Index kCell = 20;  // Each cell of this grid holds at most one nucleus.

// A repeatable number from 0 to 1 for a point of a lattice.
double random_at(Index y, Index x, int purpose) {
  auto bits = static_cast<uint64_t>((y * 1'000'003 + x) * 16 + purpose);
  for (int round = 0; round < 3; ++round) bits = (bits ^ bits >> 31) * 0x9E3779B97F4A7C15;
  return std::ldexp(static_cast<double>(bits >> 11), -53);
}

// Smooth noise from 0 to 1, with features of about this size.
double noise_at(Index y, Index x, Index size, int purpose) {
  const auto eased = [&](Index i) {
    const double t = static_cast<double>(i % size) / static_cast<double>(size);
    return t * t * (3 - 2 * t);
  };
  const auto along_x = [&](Index row) {
    return std::lerp(random_at(row, x / size, purpose), random_at(row, x / size + 1, purpose),
                     eased(x));
  };
  return std::lerp(along_x(y / size), along_x(y / size + 1), eased(y));
}

class SlideReader final : public Reader {
 public:
  explicit SlideReader(Index side) : side_(side) {}

  void read(const View& out) override {
    const Grid cells(out.box, {1, kCell, kCell});
    for (Index i = 0; i < cells.size(); ++i) draw_cell(cells.row_major(i), out.crop(cells[i]));
  }

 private:
  // Above 0 in tissue: a ragged disc with holes.
  double tissue_at(Index y, Index x) const {
    const double radius = std::hypot(2 * y - side_, 2 * x - side_) / static_cast<double>(side_);
    const double outline =
        0.55 - radius + 0.5 * noise_at(y, x, side_ / 6, 0) + 0.1 * noise_at(y, x, side_ / 30, 1);
    return std::min(outline, 0.8 - noise_at(y, x, side_ / 24, 2));
  }

  void draw_cell(const Point& cell, const View& out) const {
    const Index top = cell[kY] * kCell;
    const Index left = cell[kX] * kCell;
    const auto random = [&](int purpose) { return random_at(cell[kY], cell[kX], purpose); };
    const double tissue = tissue_at(top, left);
    const double slope_y = (tissue_at(top + kCell, left) - tissue) / kCell;
    const double slope_x = (tissue_at(top, left + kCell) - tissue) / kCell;
    const bool crowded =
        noise_at(top, left, side_ / 10, 3) + 0.3 * noise_at(top, left, side_ / 50, 4) > 0.82;
    const bool has_nucleus = tissue > 0.01 && random(5) < (crowded ? 0.97 : 0.12);
    const double radius = has_nucleus ? (crowded ? 6.5 : 4) + 2 * random(6) : 0;
    const double centre_y = radius + (kCell - 1 - 2 * radius) * random(7);
    const double centre_x = radius + (kCell - 1 - 2 * radius) * random(8);
    const double shade = 0.96 + 0.07 * noise_at(top, left, 6 * kCell, 9);

    for_each_row(out.box, [&](Index z, Index y) {
      auto* pixel = out.row<uint8_t>(z, y);
      const auto dy = static_cast<double>(y - top);
      for (Index x = out.box[kX].begin; x < out.box[kX].end; ++x) {
        const auto dx = static_cast<double>(x - left);
        const bool in_tissue = tissue + slope_y * dy + slope_x * dx > 0;
        const bool in_nucleus =
            (dy - centre_y) * (dy - centre_y) + (dx - centre_x) * (dx - centre_x) < radius * radius;
        const Colour& colour = in_nucleus ? kNucleus : in_tissue ? kStroma : kGlass;
        for (const double value : colour)
          *pixel++ = static_cast<uint8_t>(in_tissue ? value * shade : value);
      }
    });
  }

  Index side_;
};

// A drawing of stained tissue on glass: pink stroma with gaps, and purple nuclei that crowd in
// places. Each pixel is a function of its position.
class Slide final : public Array {
 public:
  explicit Slide(Index side)
      : Array({.extent = {1, side, side},
               .channels = 3,
               .channel_axis = true,
               .position = SpatialTransform::on_stage({0, 0.5, 0.5}),
               .background = {kGlass.begin(), kGlass.end()}}) {}

  std::unique_ptr<Reader> open(Job& /*job*/, const Access& /*access*/) const override {
    return std::make_unique<SlideReader>(info().extent[kX]);
  }
};

// 3 x 3 filters that blur a weighted sum of the input channels.
std::vector<float> blurring(const std::vector<float>& mixes) {
  constexpr std::array<float, 9> kBlur = {1, 2, 1, 2, 4, 2, 1, 2, 1};
  std::vector<float> filters;
  for (const float mix : mixes) {
    for (const float tap : kBlur) filters.push_back(mix * tap / 16);
  }
  return filters;
}

ModelFile::Attribute list(std::vector<double> numbers) { return {std::move(numbers)}; }

// A tiny U-Net whose weights are set, not trained. From RGB in 0..1 it scores four classes: glass,
// stroma, nucleus, and a region crowded with nuclei.
ModelFile demo_model() {
  constexpr float kShrink = 16;
  ModelFile model{.name = "the demo's model",
                  .opset = 19,
                  .inputs = {{"rgb", {0, 3, 0, 0}}},
                  .outputs = {"scores"}};
  model.parameters = {
      // Both stains absorb green, and only the nuclear stain absorbs red. The two features are
      // "is tissue" and "is a nucleus".
      {"stain_weights", Constant::of_floats({2, 3, 3, 3}, blurring({0, -10, 0, -10, 0, 0}))},
      {"stain_bias", Constant::of_floats({2}, {8.4, 6.9})},
      {"zero", Constant::of_floats({}, {0})},
      {"one", Constant::of_floats({}, {1})},
      {"zoom", Constant::of_floats({4}, {1, 1, kShrink, kShrink})},
      // From the two features, and the same two averaged over the neighbourhood.
      {"score_weights", Constant::of_floats({4, 4, 1, 1}, {-1, 0, 0, 0,     // Glass.
                                                           1, -1, 0, 0,     // Stroma.
                                                           0, 3, 0, 0,      // Nucleus.
                                                           1, -2, 0, 4})},  // Crowded.
      {"score_bias", Constant::of_floats({4}, {1, 0, -1, -1})},
  };
  model.nodes = {
      {"Pad",
       {"rgb"},
       {"framed"},
       {{"pads", list({0, 0, 1, 1, 0, 0, 1, 1})}, {"mode", {.text = "edge"}}}},
      {"Conv", {"framed", "stain_weights", "stain_bias"}, {"stains"}},
      {"Clip", {"stains", "zero", "one"}, {"fine"}},
      {"AveragePool",
       {"fine"},
       {"coarse"},
       {{"kernel_shape", list({kShrink, kShrink})}, {"strides", list({kShrink, kShrink})}}},
      {"AveragePool",
       {"coarse"},
       {"smooth"},
       {{"kernel_shape", list({5, 5})}, {"pads", list({2, 2, 2, 2})}}},
      {"Resize", {"smooth", "", "zoom"}, {"context"}},
      {"Concat", {"fine", "context"}, {"both"}},
      {"Conv", {"both", "score_weights", "score_bias"}, {"scores"}},
  };
  for (ModelFile::Node& node : model.nodes) node.name = node.outputs.front();
  return model;
}

// The program as the user's shell will find it.
std::string own_name() {
  std::error_code failed;
  const fs::path path = fs::proximate(program_path(), failed);
  return failed || !path.has_parent_path() ? "./tilewise" : path.string();
}

void run_demo(const Invocation& invocation, Console& console) {
  const fs::path folder = invocation.operands[0];
  const fs::path slide_path = folder / "slide.tif";
  const fs::path mask_path = folder / "mask.tif";
  Resources resources = invocation.settings.resources;
  if (resources.memory == 0) resources.memory = kDefaultBudget;
  // The default folder is the demo's own. In any other, files of these names are the user's.
  const bool overwrite = folder == invocation.command.operands[0].default_value;
  std::error_code failed;
  fs::create_directories(folder, failed);
  if (failed) throw SystemError(folder.string(), "cannot create the folder: {}", failed.message());

  const Image drawn = image_of(std::make_shared<Slide>(kSlideSide));
  console.print_line(text("1. Drawing a slide of {}: {} of pixels, with a budget of {}.",
                          describe(drawn), format_bytes(3 * kSlideSide * kSlideSide),
                          format_bytes(resources.memory)));
  drawn.save(
      slide_path,
      {.compression = Compression::jpeg, .preview = folder / "slide.png", .overwrite = overwrite},
      resources);

  console.print_line(text(
      "2. Rotating it by {} degrees and segmenting it with a small CNN, in one pass.", kDegrees));
  const Model model(std::make_shared<Model::State>(ModelPackage::of(demo_model())));
  const Image mask = model.infer(Image::open(slide_path),
                                 {.normalize = {{Normalization::Mode::unit}}, .argmax = true},
                                 {.rotate = kDegrees});
  const Report report =
      mask.save(mask_path, {.preview = folder / "mask.png", .overwrite = overwrite}, resources);
  print_run(console, ProcessGroup::self(), mask_path.string(), mask, report);

  console.print_line("3. Counting and measuring the nuclei in that mask.");
  const fs::path table_path = folder / "nuclei.csv";
  const Image nuclei = Image::open(mask_path).objects({"components", {{"classes", kNucleusClass}}});
  const Report counted = nuclei.save(
      table_path, {.overwrite = overwrite, .classes = {"glass", "stroma", "nucleus"}}, resources);
  console.print_line(text("Found {} nuclei. {} has the size, place and shape of each.",
                          counted.objects, table_path.string()));

  console.print_line(
      text("Look at {} and {}: stroma is blue, nuclei are orange, and crowded regions are green.",
           (folder / "slide.png").string(), (folder / "mask.png").string()));
  console.print_line("");
  console.print_line("For your own slide and model:");
  console.print_line(text(
      "  {} infer unet.onnx slide.svs mask.tif --rotate 30 --normalize unit --argmax --memory 512M",
      own_name()));
}

}  // namespace

Command demo_command() {
  return {
      .name = "demo",
      .summary =
          "Draw a slide larger than the budget, then rotate and segment it, and count its nuclei",
      .operands = {{"FOLDER", "Where to write (default: tilewise-demo)", "tilewise-demo"}},
      .topics = {Option::Topic::resources, Option::Topic::trace},
      .examples =
          "  tilewise demo\n"
          "  tilewise demo elsewhere --memory 80M",
      .run = run_demo};
}

}  // namespace tilewise::cli
