#include "stream/network_array.hpp"

#include "core/fail.hpp"
#include "core/spill.hpp"
#include "graph/fuse.hpp"
#include "graph/lower.hpp"
#include "plan/planner.hpp"
#include "stream/executor.hpp"
#include "transform/crop.hpp"

namespace tilewise {
namespace {

// Wider strips save the network far more than a larger cache saves its source.
constexpr int kNetworkWeight = 4;
constexpr double kRepetitionWorthAWarning = 2;
// The model's nodes, in the file's form, the graph's and the planner's.
constexpr Index kBytesPerNode = 8 * kKiB;

class NetworkReader final : public Reader {
 public:
  NetworkReader(Job& job, const Graph& graph, const Array& input, const ArrayInfo& output,
                const Access& access, Index least_bytes, Notes notes)
      : job_(job),
        notes_(std::move(notes)),
        graph_(graph),
        device_(open_device(job)),
        planner_(graph,
                 {.regions = {access.region},
                  .grain = access.grain,
                  .caller_bytes_per_pixel = access.band * output.pixel_bytes()},
                 *device_),
        claim_(job.budget().claim(std::max(planner_.least_bytes(), least_bytes),
                                  planner_.plan(Pace::kEndless).bytes, kNetworkWeight)),
        input_(open_any_order(input, job, planner_.input_region(0))) {}

  void start() override {
    schedule_ = planner_.plan(claim_.granted);
    if (schedule_.repetition > kRepetitionWorthAWarning) {
      job_.warn(text(
          "this budget forces narrow strips, and {} times the work; raise --memory to run faster",
          fixed(schedule_.repetition, 1)));
    }
    input_->start();
    executor_.emplace(job_, *device_, graph_, schedule_, Executor::Inputs{{input_.get()}}, notes_);
    const Pass& last = schedule_.passes.back();
    for (Index i = 0; i < volume(last.strips); ++i)
      strips_.push_back(last.boxes(graph_, i)[last.leader]);
  }

  std::vector<Box> strips() const override { return strips_; }

  void read(const View& out) override {
    if (strip_ < 0 || !strips_[strip_].contains(out.box)) {
      const auto holds = [&](const Box& strip) { return strip.contains(out.box); };
      strip_ = std::find_if(strips_.begin() + strip_ + 1, strips_.end(), holds) - strips_.begin();
      ensure(strip_ < std::ssize(strips_), "a network is read strip by strip");
      const int axis = graph_.sweep_axis();
      executor_->skip_to(strip_,
                         out.box.with(axis, {out.box[axis].begin, strips_[strip_][axis].end}));
    }
    for (Index filled = 0;;) {
      filled += intersect(piece_.box, out.box).volume();
      convert_pixels(piece_, out);
      if (filled == out.box.volume()) return;
      const std::optional<Executor::Piece> next = executor_->next();
      ensure(next.has_value(), "a strip is read from the top down");
      piece_ = next->pixels;
    }
  }

 private:
  Job& job_;
  Notes notes_;
  const Graph& graph_;
  std::unique_ptr<Device> device_;
  Planner planner_;
  const Claim& claim_;
  std::unique_ptr<Reader> input_;
  Schedule schedule_;
  std::optional<Executor> executor_;
  std::vector<Box> strips_;
  Index strip_ = -1;
  View piece_;  // The executor's latest, which the next read may need the rest of.
};

class NetworkArray final : public Array {
 public:
  NetworkArray(ArrayInfo info, std::shared_ptr<const ModelFile> model, Graph graph, ArrayPtr input)
      : Array(std::move(info)),
        model_(std::move(model)),
        graph_(std::move(graph)),
        input_(std::move(input)) {}

  Order order() const override { return Order::strips; }

  std::unique_ptr<Reader> open(Job& job, const Access& access) const override {
    job.budget().reserve(model_->parameter_bytes() + std::ssize(model_->nodes) * kBytesPerNode);
    warn_of_no_data(job, input_->info());
    return job.with_notes([&](const Notes& notes) {
      return std::make_unique<NetworkReader>(job, graph_, *input_, info(), access,
                                             model_->largest_parameter_bytes(), notes);
    });
  }

 private:
  std::shared_ptr<const ModelFile> model_;
  Graph graph_;
  ArrayPtr input_;
};

void check_options(const InferOptions& options, int channels) {
  if (options.argmax && options.threshold)
    fail(Fault::usage, "--argmax and --threshold exclude each other; give one");
  if (options.threshold && std::isnan(*options.threshold))
    fail(Fault::usage, "--threshold nan: give a number");
  if (channels > 1) return;
  if (options.argmax)
    fail(Fault::usage, "--argmax: the model gives one channel; use --threshold T instead");
  if (options.activation == OutputActivation::softmax) {
    fail(Fault::usage, "--activation softmax: the model gives one channel; use sigmoid instead");
  }
}

// The last steps join the graph, so that scores which only become labels are never stored.
int add_last_steps(Graph& graph, int output, const InferOptions& options) {
  const int channels = graph.nodes[output].channels;
  check_options(options, channels);
  if (options.activation != OutputActivation::none) {
    const Op op = options.activation == OutputActivation::sigmoid
                      ? Op(Activation{Activation::Kind::sigmoid})
                      : Softmax{};
    output = graph.add_pointwise("activation", op, output, channels);
  }
  if (options.argmax) return graph.add_pointwise("argmax", ArgMax{}, output, 1);
  if (!options.threshold) return output;
  const Activation step = {Activation::Kind::step, static_cast<float>(*options.threshold)};
  return graph.add_pointwise("threshold", step, output, channels);
}

ArrayInfo describe_output(const Graph& graph, const ArrayInfo& input, const InferOptions& options,
                          int classes) {
  const Graph::Node& node = graph.nodes[graph.outputs.front()];
  ArrayInfo info{.rank = node.global ? 0 : input.rank,
                 .channels = node.channels,
                 .channel_axis = !options.argmax || node.global,
                 .dtype = DType::f32,
                 .labels = options.argmax || options.threshold,
                 .sources = input.sources};
  if (info.labels)
    info.dtype = options.threshold || classes <= highest_of(DType::u8) + 1 ? DType::u8 : DType::u16;
  Triple lead{};
  for (int a = kX; a > kX - info.rank; --a) {
    lead[a] = graph.lead(graph.outputs.front(), a);
    const auto padding = static_cast<double>(graph.nodes.front().extent[a] - input.extent[a]);
    info.extent[a] =
        std::max<Index>(node.extent[a] - static_cast<Index>(padding / node.stride[a] + 1e-6), 1);
    info.spacing[a] = input.spacing[a] * node.stride[a];
  }
  info.placement = input.placement.behind(Affine::covering(node.stride, lead));
  return info;
}

}  // namespace

ArrayPtr apply_network(std::shared_ptr<const ModelFile> model, ArrayPtr input,
                       const InferOptions& options) {
  const ArrayInfo& given = input->info();
  const std::string& output = options.output.empty() ? model->outputs.front() : options.output;
  if (std::ranges::count(model->outputs, output) == 0)
    fail(Fault::usage, "--output {}: the model's outputs are {}", output,
         join(model->outputs, ", "));
  Graph graph = lower(*model, given.rank, given.extent, std::array{given.channels}, {&output, 1});
  const int classes = graph.nodes[graph.outputs.front()].channels;
  graph.outputs = {add_last_steps(graph, graph.outputs.front(), options)};
  graph = fuse(std::move(graph));
  ArrayInfo info = describe_output(graph, given, options, classes);
  ArrayPtr padded = crop(std::move(input), Box::of(graph.nodes.front().extent));
  return std::make_shared<NetworkArray>(std::move(info), std::move(model), std::move(graph),
                                        std::move(padded));
}

}  // namespace tilewise
