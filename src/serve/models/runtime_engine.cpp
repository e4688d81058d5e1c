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
    // Some weights stay in the file's message, beside what the heap counts.
    const Index lasting = signature.nodes * kRuntimeBytesPerNode + signature.stored_bytes +
                          signature.folded_bytes.value_or(0);
    // External weights are copied first.
    const Index loading = signature.session.lasting + signature.session.loading -
                          (signature.weight_files.empty() ? signature.stored_bytes : 0);
    lease_ = Lease(facilities.memory, lasting + std::max<Index>(loading, 0));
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

// The heap counts the prepared weights once more, beside the lease.
Index bytes_to_load(const std::filesystem::path& file, Index stored_bytes) {
  const Signature signature = read_signature(file);
  return kRuntimeLibraryBytes + signature.nodes * kRuntimeBytesPerNode +
         signature.folded_bytes.value_or(0) + stored_bytes + 2 * signature.session.lasting +
         signature.session.loading;
}

std::unique_ptr<Engine> runtime_engine(const Engine::Order& order) {
  return std::make_unique<RuntimeEngine>(order);
}

}  // namespace tilewise::serve
