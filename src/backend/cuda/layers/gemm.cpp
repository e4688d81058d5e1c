#include "backend/cuda/layers/gemm.hpp"

#include <cublas_v2.h>

#include "backend/cuda/libraries/function.hpp"

std::string describe(cublasStatus_t status) {
  return tilewise::text("status {}", static_cast<int>(status));
}

namespace tilewise::cuda {
namespace {

// cuBLAS's header overloads cublasGemmStridedBatchedEx, so its type is spelt out.
using Gemm = cublasStatus_t(cublasHandle_t, cublasOperation_t, cublasOperation_t, int, int, int,
                            const void*, const void*, cudaDataType, int, long long, const void*,
                            cudaDataType, int, long long, const void*, void*, cudaDataType, int,
                            long long, int, cublasComputeType_t, cublasGemmAlgo_t);
static_assert(std::is_pointer_v<decltype(static_cast<Gemm*>(cublasGemmStridedBatchedEx))>);

struct Cublas {
  SharedLibrary library = load_library(TILEWISE_CUBLAS_LIBRARY,
                                       "networks need it; install the CUDA toolkit's libraries");
  TILEWISE_FUNCTION(cublasCreate);
  TILEWISE_FUNCTION(cublasDestroy);
  TILEWISE_FUNCTION(cublasSetStream);
  Function<Gemm> gemm{library, "cublasGemmStridedBatchedEx"};
};

const Cublas& cublas() {
  static const Cublas loaded;
  return loaded;
}

int as_int(Index number) {
  ensure(std::in_range<int>(number), "a matrix has fewer than 2^31 rows");
  return static_cast<int>(number);
}

}  // namespace

void load_cublas(Queue& queue) {
  if (queue.cublas_handle) return;
  const Gpu::ScopedContext use(queue.gpu());
  cublasHandle_t handle = nullptr;
  cublas().cublasCreate(&handle);
  const std::shared_ptr<cublasContext> held(handle, [&gpu = queue.gpu()](cublasHandle_t own) {
    gpu.release([&] { cublas().cublasDestroy.unchecked(own); });
  });
  cublas().cublasSetStream(handle, queue.handle());
  queue.cublas_handle = held;
}

// cuBLAS is column-major, and so sees the transpose of each matrix.
void run_gemm(Queue& queue, const BatchedGemm& batch) {
  const auto& [count, pixels, in_channels, out_channels, values, weights, sums, precision,
               are_transposed, accumulates] = batch;
  const cudaDataType type = precision == Precision::fp16   ? CUDA_R_16F
                            : precision == Precision::bf16 ? CUDA_R_16BF
                                                           : CUDA_R_32F;
  const float alpha = 1;
  const float beta = accumulates ? 1 : 0;
  const Gpu::ScopedContext use(queue.gpu());
  cublas().gemm(queue.cublas_handle.get(), are_transposed ? CUBLAS_OP_T : CUBLAS_OP_N, CUBLAS_OP_N,
                as_int(out_channels), as_int(pixels), as_int(in_channels), &alpha,
                as_pointer(weights.data), type, as_int(weights.row_stride), weights.stride,
                as_pointer(values.data), type, as_int(values.row_stride), values.stride, &beta,
                as_pointer(sums.data), CUDA_R_32F, as_int(sums.row_stride), sums.stride,
                as_int(count),
                precision == Precision::tf32 ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F,
                CUBLAS_GEMM_DEFAULT);
}

}  // namespace tilewise::cuda
