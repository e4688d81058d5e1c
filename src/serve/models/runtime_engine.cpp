#include "backend/device.hpp"
#include "graph/runtime/tensor_session.hpp"
#include "serve/models/engine.hpp"

namespace tilewise::serve {
namespace {

class RuntimeEngine final : public Engine {
 public:
  explicit RuntimeEngine(const Order& order) {
    Facilities& facilities = order.facilities;
    const Signature& signature = order.signature;
    facilities.use_runtime();
    // Loading holds the file's message, beside what the heap counts, and some weights stay in it.
    const Index lasting = signature.nodes * kRuntimeBytesPerNode + signature.stored_bytes +
                          signature.folded_bytes.value_or(0);
    lease_ = Lease(facilities.memory, lasting + signature.stored_bytes);
    // The instances share the session's threads.
    const int threads = (order.threads - 1) * order.instances + 1;
    session_.emplace(order.file, order.name, signature, facilities.heap, threads, gpu_for(order));
    lease_.keep(lasting);
  }

  std::string_view name() const override { return "onnxruntime"; }
  void run(std::span<const TensorView> inputs, const std::stop_token& stop,
           const TakeOutputs& take) override {
    session_->run(inputs, stop, take);
  }

 private:
  std::optional<RuntimeGpu> gpu_for(const Order& order) {
    const std::optional<int> number = gpu_number(order.device);
    if (!number || !runtime_supports_cuda()) return std::nullopt;
    constexpr Index kPartForWork = 8;
    MemoryPool& pool = order.facilities.gpus.at(order.device);
    on_gpu_ = Lease(pool, order.signature.stored_bytes + pool.limit() / kPartForWork);
    return RuntimeGpu{*number, on_gpu_.bytes()};
  }

  Lease lease_;
  Lease on_gpu_;
  std::optional<TensorSession> session_;
};

}  // namespace

std::unique_ptr<Engine> runtime_engine(const Engine::Order& order) {
  return std::make_unique<RuntimeEngine>(order);
}

}  // namespace tilewise::serve
