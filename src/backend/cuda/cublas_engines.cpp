#include <cublas_v2.h>

#include "backend/cuda/engines.hpp"

std::string describe(cublasStatus_t status) {
  return tilewise::text("status {}", static_cast<int>(status));
}

namespace tilewise::cuda {
namespace {

// The header overloads this name.
using Gemm = cublasStatus_t(cublasHandle_t, cublasOperation_t, cublasOperation_t, int, int, int,
                            const void*, const void*, cudaDataType, int, const void*, cudaDataType,
                            int, const void*, void*, cudaDataType, int, cublasComputeType_t,
                            cublasGemmAlgo_t);
static_assert(std::is_pointer_v<decltype(static_cast<Gemm*>(cublasGemmEx))>);

struct Cublas {
  Library library = load_library(TILEWISE_CUBLAS_LIBRARY,
                                 "networks need it; install the CUDA toolkit's libraries");
  TILEWISE_FUNCTION(cublasCreate);
  TILEWISE_FUNCTION(cublasDestroy);
  TILEWISE_FUNCTION(cublasSetStream);
  Function<Gemm> gemm{library, "cublasGemmEx"};
};

const Cublas& cublas() {
  static const Cublas loaded;
  return loaded;
}

cublasHandle_t cublas_handle_of(Queue& queue) {
  if (queue.cublas_handle) return queue.cublas_handle.get();
  cublasHandle_t handle = nullptr;
  cublas().cublasCreate(&handle);
  const std::shared_ptr<cublasContext> held(handle, [&gpu = queue.gpu()](cublasHandle_t own) {
    gpu.release([&] { cublas().cublasDestroy.unchecked(own); });
  });
  cublas().cublasSetStream(handle, queue.handle());
  return (queue.cublas_handle = held).get();
}

class CublasEngine final : public Engine {
 public:
  static constexpr double kSpeed = 0.8;

  CublasEngine(Queue& queue, const Problem& problem)
      : Engine({"cublas", kSpeed * gain_of(problem.precision), real_of(problem.precision),
                Real::fp32, true}),
        queue_(queue),
        problem_(problem) {
    const Gpu::Use use(queue.gpu());
    cublas_handle_of(queue);  // While planning, so that it is counted, or found missing.
  }

  std::optional<Index> workspace_bytes(Index samples, const Extent& y) override {
    const Index values = samples * volume(y) * std::max(problem_.x_channels, problem_.y_channels);
    return values <= std::numeric_limits<int>::max() ? std::optional<Index>(0) : std::nullopt;
  }

  // By columns, as cuBLAS has them, w is x's channels by y's, and x and y are channels by pixels.
  void run(Index samples, const Extent& y_extent, Address x, Address w, Address y,
           Address /*workspace*/, Index /*workspace_bytes*/) override {
    const Gpu::Use use(queue_.gpu());
    const cudaDataType type = traits.operands == Real::fp32   ? CUDA_R_32F
                              : traits.operands == Real::fp16 ? CUDA_R_16F
                                                              : CUDA_R_16BF;
    const float alpha = 1;
    const float beta = 0;
    const int ins = problem_.x_channels;
    const int outs = problem_.y_channels;
    cublas().gemm(
        cublas_handle_of(queue_), CUBLAS_OP_T, CUBLAS_OP_N, outs,
        static_cast<int>(samples * volume(y_extent)), ins, &alpha, as_pointer(w), type, ins,
        as_pointer(x), type, ins, &beta, as_pointer(y), CUDA_R_32F, outs,
        problem_.precision == Precision::tf32 ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F,
        CUBLAS_GEMM_DEFAULT);
  }

 private:
  Queue& queue_;
  Problem problem_;
};

}  // namespace

Engines cublas_engines(Queue& queue, const Problem& problem) {
  const bool is_pointwise = std::ranges::all_of(problem.window, [](const Window& window) {
    return window.kernel == 1 && window.stride == 1;
  });
  if (problem.product != Product::forward || problem.groups > 1 || !is_pointwise) return {};
  return {std::make_shared<CublasEngine>(queue, problem)};
}

}  // namespace tilewise::cuda
