#include "machine.hpp"

using namespace tilewise;
using namespace tilewise::cuda;

struct cublasContext {
  CUstream stream = nullptr;
};

cublasStatus_t cublasCreate(cublasHandle_t* handle) {
  return call(CUBLAS_STATUS_INTERNAL_ERROR, [&](Machine&) { *handle = new cublasContext; });
}

cublasStatus_t cublasSetStream(cublasHandle_t handle, cudaStream_t stream) {
  return call(CUBLAS_STATUS_INTERNAL_ERROR, [&](Machine&) { handle->stream = stream; });
}

// Matrices are stored by columns.
cublasStatus_t cublasSgemmStridedBatched(cublasHandle_t handle, cublasOperation_t on_a,
                                         cublasOperation_t on_b, int m, int n, int k,
                                         const float* alpha, const float* a, int a_leading,
                                         long long a_stride, const float* b, int b_leading,
                                         long long b_stride, const float* beta, float* c,
                                         int c_leading, long long c_stride, int count) {
  return call(CUBLAS_STATUS_INTERNAL_ERROR, [&](Machine& machine) {
    expect(on_a == CUBLAS_OP_N && on_b == CUBLAS_OP_N && *alpha == 1, "this GEMM is not simulated");
    expect(a_leading >= m && b_leading >= k && c_leading >= m, "a leading dimension is too small");
    ++machine.probe.launches["cuBLAS"];
    machine.stream(handle->stream).pending.emplace_back([=, kept = *beta] {
      for (Index number = 0; number < count; ++number) {
        const Pointer left = Pointer<float>{address_of(a)} + number * a_stride;
        const Pointer right = Pointer<float>{address_of(b)} + number * b_stride;
        for (Index i = 0; i < Index{m} * n; ++i) {
          float& sum = Pointer<float>{address_of(c)}[number * c_stride + i / m * c_leading + i % m];
          sum = kept == 0 ? 0 : kept * sum;
          for (Index j = 0; j < k; ++j)
            sum += left[j * a_leading + i % m] * right[i / m * b_leading + j];
        }
      }
    });
  });
}
