#include "backend/cuda/layers/gemm.hpp"

#include <cublas_v2.h>

#include "backend/cuda/libraries/function.hpp"

std::string describe(cublasStatus_t status) {
  return tilewise::text("status {}", static_cast<int>(status));
}

namespace tilewise::cuda {
namespace {

struct Cublas {
  SharedLibrary library = load_library(TILEWISE_CUBLAS_LIBRARY,
                                       "networks need it; install the CUDA toolkit's libraries");
  TILEWISE_FUNCTION(cublasCreate);

  TILEWISE_FUNCTION(cublasSetStream);
  TILEWISE_FUNCTION(cublasSgemmStridedBatched);
};

const Cublas& cublas() {
  static const Cublas loaded;
  return loaded;
}

float* floats_of(const StridedMatrices& matrices) { return std::bit_cast<float*>(matrices.data); }

int as_int(Index number) {
  ensure(std::in_range<int>(number), "a matrix has fewer than 2^31 rows");
  return static_cast<int>(number);
}

}  // namespace

void load_cublas(Queue& queue) {
  const Gpu::ScopedContext use(queue.gpu());
  cublasHandle_t& handle = queue.libraries().cublas;
  if (handle == nullptr) cublas().cublasCreate(&handle);
  cublas().cublasSetStream(handle, queue.handle());
}

// cuBLAS is column-major, and so sees the transpose of each matrix.
void run_gemm(Queue& queue, const BatchedGemm& batch) {
  const auto& [count, pixels, in_channels, out_channels, values, weights, sums, accumulates] =
      batch;
  const float alpha = 1;
  const float beta = accumulates ? 1 : 0;
  const Gpu::ScopedContext use(queue.gpu());
  cublas().cublasSgemmStridedBatched(
      queue.libraries().cublas, CUBLAS_OP_N, CUBLAS_OP_N, as_int(out_channels), as_int(pixels),
      as_int(in_channels), &alpha, floats_of(weights), as_int(weights.row_stride), weights.stride,
      floats_of(values), as_int(values.row_stride), values.stride, &beta, floats_of(sums),
      as_int(sums.row_stride), sums.stride, as_int(count));
}

}  // namespace tilewise::cuda
