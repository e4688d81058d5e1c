// AlexNet's second convolution, forward and backward, within 64 MiB of workspace.
//
// Link it with tilewise::cudnn, cuDNN and the CUDA runtime. The first argument is the batch's size.

#include <cuda_runtime_api.h>
#include <cudnn.h>

#include <cstdio>
#include <cstdlib>
#include <tilewise/cudnn.hpp>

namespace {

constexpr int kIns = 64;
constexpr int kOuts = 192;
constexpr int kSide = 27;
constexpr int kKernel = 5;

void check(int status) {
  if (status == 0) return;
  std::fprintf(stderr, "a call failed with status %d\n", status);
  std::exit(1);
}

void* zeros(size_t bytes) {
  void* memory = nullptr;
  check(cudaMalloc(&memory, bytes));
  check(cudaMemset(memory, 0, bytes));
  return memory;
}

cudnnTensorDescriptor_t images(int batch, int channels) {
  cudnnTensorDescriptor_t tensor = nullptr;
  check(cudnnCreateTensorDescriptor(&tensor));
  const int sides[] = {batch, channels, kSide, kSide};
  const int strides[] = {channels * kSide * kSide, kSide * kSide, kSide, 1};
  check(cudnnSetTensorNdDescriptor(tensor, CUDNN_DATA_FLOAT, 4, sides, strides));
  return tensor;
}

void run(int batch) {
  const size_t plane_bytes = sizeof(float) * batch * kSide * kSide;
  const size_t filter_bytes = sizeof(float) * kOuts * kIns * kKernel * kKernel;
  void* x = zeros(kIns * plane_bytes);
  void* y = zeros(kOuts * plane_bytes);
  void* w = zeros(filter_bytes);

  cudnnHandle_t handle = nullptr;
  cudnnFilterDescriptor_t filters = nullptr;
  cudnnConvolutionDescriptor_t layer = nullptr;
  check(cudnnCreate(&handle));
  check(cudnnCreateFilterDescriptor(&filters));
  check(cudnnCreateConvolutionDescriptor(&layer));
  const int sides[] = {kOuts, kIns, kKernel, kKernel};
  const int padding[] = {kKernel / 2, kKernel / 2};
  const int ones[] = {1, 1};
  check(cudnnSetFilterNdDescriptor(filters, CUDNN_DATA_FLOAT, CUDNN_TENSOR_NCHW, 4, sides));
  check(cudnnSetConvolutionNdDescriptor(layer, 2, padding, ones, ones, CUDNN_CROSS_CORRELATION,
                                        CUDNN_DATA_FLOAT));

  const tilewise::MicroBatchedConvolution convolution(handle, images(batch, kIns), filters, layer,
                                                      images(batch, kOuts), 64 << 20);
  void* workspace = zeros(convolution.workspace_bytes());
  const float one = 1;
  const float zero = 0;
  convolution.forward(&one, x, w, workspace, &zero, y);
  // Here y stands for the gradient by itself, as it does for half of its squared norm.
  convolution.backward_filter(&one, x, y, workspace, &zero, zeros(filter_bytes));
  convolution.backward_data(&one, w, y, workspace, &zero, zeros(kIns * plane_bytes));
  check(cudaDeviceSynchronize());
  std::printf("%s%zu bytes of workspace\n", convolution.describe().c_str(),
              convolution.workspace_bytes());
}

}  // namespace

int main(int count, char** arguments) {
  constexpr int kUsualBatch = 256;
  try {
    run(count > 1 ? std::stoi(arguments[1]) : kUsualBatch);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
}
