#include "graph/onnx/read.hpp"
#include "graph/runtime/runtime_options.hpp"
#include "serve/models/sized_network.hpp"

namespace tilewise::serve {
namespace {

void check_is_cnn(const Signature& signature) {
  const size_t axes = signature.inputs.front().shape.size();
  const auto is_image = [&](const Signature::Port& port) {
    return port.type == Element::f32 && port.shape.size() == axes && (axes == 4 || axes == 5);
  };
  const auto is_result = [](const Signature::Port& port) {
    return port.type == Element::f32 || port.type == Element::i64;
  };
  if (!std::ranges::all_of(signature.inputs, is_image) ||
      !std::ranges::all_of(signature.outputs, is_result))
    throw Unsupported("it does not take images or volumes of float32, and give numbers");
}

class ExecutorEngine final : public Engine {
 public:
  explicit ExecutorEngine(const Order& order) : order_(order) {
    check_is_cnn(order.signature);
    lease_ = Lease(order.facilities.memory, order.signature.nodes * kRuntimeBytesPerNode);
    model_ = read_onnx(order.file);
    model_.name = order.name;
    if (!model_.unsupported.empty()) throw Unsupported(model_.unsupported);
    lease_.add(model_.parameter_bytes());
    model_.load_parameters();  // The file may be overwritten while this version answers.
    lease_.keep(model_.parameter_bytes());
  }
  ExecutorEngine(const ExecutorEngine&) = delete;
  ~ExecutorEngine() override { order_.facilities.shelf.drop_all_of(this); }

  std::string_view name() const override { return "tilewise"; }

  void run(std::span<const TensorView> inputs, const std::stop_token& stop,
           const TakeOutputs& take) override {
    with_network(inputs, [&](SizedNetwork& network) { network.run(inputs, stop, take); });
  }
  std::optional<Cost> predict(std::span<const TensorView> inputs) override {
    Cost planned;
    with_network(inputs, [&](const SizedNetwork& network) { planned = network.cost(); });
    return planned;
  }

 private:
  void with_network(std::span<const TensorView> inputs,
                    const std::function<void(SizedNetwork&)>& use) {
    std::string kind;
    for (const TensorView& input : inputs) {
      if (input.count() == 0 || input.shape.front() != inputs.front().shape.front())
        throw Unsupported("its inputs are empty, or differ in their first side");
      kind += join(std::span(input.shape).subspan(1)) + ";";
    }
    order_.facilities.shelf.with(
        this, kind, [&] { return std::make_unique<SizedNetwork>(order_, model_, inputs); },
        [&](Shelf::Item& item) { use(static_cast<SizedNetwork&>(item)); });
  }

  const Order order_;
  Lease lease_;
  ModelFile model_;
};

}  // namespace

std::unique_ptr<Engine> executor_engine(const Engine::Order& order) {
  return std::make_unique<ExecutorEngine>(order);
}

}  // namespace tilewise::serve
