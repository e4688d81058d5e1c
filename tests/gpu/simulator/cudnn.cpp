#include <cstring>

#include "convolver.hpp"

using namespace tilewise;
using namespace tilewise::cuda;

namespace {

using Result = Convolver::Result;

template <class Object>
cudnnStatus_t create(Object** made) {
  return cudnn_call([&](Machine&) { *made = new Object; }, std::is_same_v<Object, cudnnContext>);
}

template <class Object>
cudnnStatus_t destroy(Object* made) {
  delete made;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t query(const Convolver& convolver, size_t* bytes) {
  return cudnn_call(
      [&](Machine&) {
        const std::optional<size_t> found = convolver.workspace_bytes();
        *bytes = found.value_or(0);
        return found ? CUDNN_STATUS_SUCCESS : CUDNN_STATUS_NOT_SUPPORTED_SHAPE;
      },
      true);
}

// The more workspace a family takes, the faster it is, but for the one that is not deterministic.
template <class Timing>
cudnnStatus_t find(Convolver convolver, int most, int* count, Timing* timings) {
  return cudnn_call(
      [&](Machine&) {
        *count = std::min(most, Convolver::algorithms(convolver.result));
        for (int& i = convolver.algorithm; i < *count; ++i) {
          const bool is_atomic = convolver.family() == Convolver::Family::atomic;
          const float each = is_atomic ? 0 : 1 / (1 + static_cast<float>(convolver.family()));
          timings[i] = {
              static_cast<decltype(Timing::algo)>(i),
              convolver.workspace_bytes() ? CUDNN_STATUS_SUCCESS : CUDNN_STATUS_NOT_SUPPORTED,
              0.1F + each * static_cast<float>(convolver.x.sides[0]),
              convolver.workspace_bytes().value_or(0),
              is_atomic ? CUDNN_NON_DETERMINISTIC : CUDNN_DETERMINISTIC,
              convolver.layer.math};
        }
      },
      true);
}

cudnnStatus_t convolve(cudnnHandle_t handle, const Convolver& convolver, const void* alpha,
                       const void* x, const void* w, const void* y, const void* beta,
                       void* workspace, size_t bytes) {
  return cudnn_call(
      [&](Machine& machine) {
        const std::optional<size_t> needed = convolver.workspace_bytes();
        expect(needed && bytes >= *needed, "a convolution is not supported, or lacks workspace");
        expect(convolver.family() != Convolver::Family::atomic,
               "an algorithm is not deterministic");
        for (const void* data : {x, w, y})
          expect(address_of(data) % 4 == 0, "an operand is misaligned");
        expect(address_of(workspace) % 16 == 0, "a workspace is misaligned");
        machine.stream(handle->stream)
            .pending.emplace_back([=, times = *static_cast<const float*>(alpha),
                                   plus = *static_cast<const float*>(beta)] {
              if (bytes > 0)
                std::memset(host_pointer(address_of(workspace), static_cast<Index>(bytes)), 0xFF,
                            bytes);
              convolver.run(times, address_of(x), address_of(w), address_of(y), plus);
            });
      },
      true);
}

}  // namespace

const char* cudnnGetErrorString(cudnnStatus_t /*status*/) { return "a simulated failure"; }

cudnnStatus_t cudnnCreate(cudnnHandle_t* made) { return create(made); }
cudnnStatus_t cudnnDestroy(cudnnHandle_t made) { return destroy(made); }
cudnnStatus_t cudnnCreateTensorDescriptor(cudnnTensorStruct** made) { return create(made); }
cudnnStatus_t cudnnDestroyTensorDescriptor(cudnnTensorStruct* made) { return destroy(made); }
cudnnStatus_t cudnnCreateFilterDescriptor(cudnnFilterStruct** made) { return create(made); }
cudnnStatus_t cudnnDestroyFilterDescriptor(cudnnFilterStruct* made) { return destroy(made); }
cudnnStatus_t cudnnCreateConvolutionDescriptor(cudnnConvolutionStruct** made) {
  return create(made);
}
cudnnStatus_t cudnnDestroyConvolutionDescriptor(cudnnConvolutionStruct* made) {
  return destroy(made);
}

cudnnStatus_t cudnnSetStream(cudnnHandle_t handle, cudaStream_t stream) {
  return cudnn_call([&](Machine&) { handle->stream = stream; });
}

cudnnStatus_t cudnnSetTensorNdDescriptor(cudnnTensorStruct* tensor, cudnnDataType_t type, int axes,
                                         const int* sides, const int* strides) {
  return cudnn_call(
      [&](Machine&) { *tensor = {type, axes, five_of(axes, sides), five_of(axes, strides)}; });
}

cudnnStatus_t cudnnGetTensorNdDescriptor(cudnnTensorStruct* tensor, int /*most*/,
                                         cudnnDataType_t* type, int* axes, int* sides,
                                         int* strides) {
  return cudnn_call([&](Machine&) {
    *type = tensor->type;
    *axes = tensor->axes;
    for (int i = 0; i < *axes; ++i) {
      sides[i] = tensor->sides[i < 2 ? i : i + 5 - *axes];
      strides[i] = tensor->strides[i < 2 ? i : i + 5 - *axes];
    }
  });
}

cudnnStatus_t cudnnSetFilterNdDescriptor(cudnnFilterStruct* filter, cudnnDataType_t type,
                                         cudnnTensorFormat_t format, int axes, const int* sides) {
  return cudnn_call([&](Machine&) {
    *filter = {{type, axes, five_of(axes, sides), packed_strides(five_of(axes, sides), format)},
               format};
  });
}

cudnnStatus_t cudnnSetConvolutionNdDescriptor(cudnnConvolutionStruct* layer, int axes,
                                              const int* padding, const int* strides,
                                              const int* dilations, cudnnConvolutionMode_t mode,
                                              cudnnDataType_t sums) {
  return cudnn_call([&](Machine&) {
    expect(mode == CUDNN_CROSS_CORRELATION && sums == CUDNN_DATA_FLOAT,
           "this mode is not simulated");
    layer->axes = axes;
    for (int i = 0; i < axes; ++i)
      layer->windows[3 - axes + i] = {1, strides[i], dilations[i], padding[i]};
  });
}

cudnnStatus_t cudnnSetConvolutionGroupCount(cudnnConvolutionStruct* layer, int groups) {
  return cudnn_call([&](Machine&) { layer->groups = groups; });
}

cudnnStatus_t cudnnSetConvolutionMathType(cudnnConvolutionStruct* layer, cudnnMathType_t math) {
  return cudnn_call([&](Machine&) { layer->math = math; });
}

cudnnStatus_t cudnnGetConvolutionMathType(cudnnConvolutionStruct* layer, cudnnMathType_t* math) {
  return cudnn_call([&](Machine&) { *math = layer->math; });
}

cudnnStatus_t cudnnGetConvolutionForwardWorkspaceSize(cudnnHandle_t /*handle*/,
                                                      cudnnTensorStruct* x, cudnnFilterStruct* w,
                                                      cudnnConvolutionStruct* layer,
                                                      cudnnTensorStruct* y,
                                                      cudnnConvolutionFwdAlgo_t algorithm,
                                                      size_t* bytes) {
  return query({Result::y, algorithm, *x, *w, *layer, *y}, bytes);
}

cudnnStatus_t cudnnFindConvolutionForwardAlgorithm(cudnnHandle_t /*handle*/, cudnnTensorStruct* x,
                                                   cudnnFilterStruct* w,
                                                   cudnnConvolutionStruct* layer,
                                                   cudnnTensorStruct* y, int most, int* count,
                                                   cudnnConvolutionFwdAlgoPerf_t* timings) {
  return find({Result::y, 0, *x, *w, *layer, *y}, most, count, timings);
}

cudnnStatus_t cudnnConvolutionForward(cudnnHandle_t handle, const void* alpha, cudnnTensorStruct* x,
                                      const void* x_data, cudnnFilterStruct* w, const void* w_data,
                                      cudnnConvolutionStruct* layer,
                                      cudnnConvolutionFwdAlgo_t algorithm, void* workspace,
                                      size_t bytes, const void* beta, cudnnTensorStruct* y,
                                      void* y_data) {
  return convolve(handle, {Result::y, algorithm, *x, *w, *layer, *y}, alpha, x_data, w_data, y_data,
                  beta, workspace, bytes);
}

cudnnStatus_t cudnnGetConvolutionBackwardDataWorkspaceSize(
    cudnnHandle_t /*handle*/, cudnnFilterStruct* w, cudnnTensorStruct* y,
    cudnnConvolutionStruct* layer, cudnnTensorStruct* x, cudnnConvolutionBwdDataAlgo_t algorithm,
    size_t* bytes) {
  return query({Result::x, algorithm, *x, *w, *layer, *y}, bytes);
}

cudnnStatus_t cudnnFindConvolutionBackwardDataAlgorithm(
    cudnnHandle_t /*handle*/, cudnnFilterStruct* w, cudnnTensorStruct* y,
    cudnnConvolutionStruct* layer, cudnnTensorStruct* x, int most, int* count,
    cudnnConvolutionBwdDataAlgoPerf_t* timings) {
  return find({Result::x, 0, *x, *w, *layer, *y}, most, count, timings);
}

cudnnStatus_t cudnnConvolutionBackwardData(cudnnHandle_t handle, const void* alpha,
                                           cudnnFilterStruct* w, const void* w_data,
                                           cudnnTensorStruct* y, const void* y_data,
                                           cudnnConvolutionStruct* layer,
                                           cudnnConvolutionBwdDataAlgo_t algorithm, void* workspace,
                                           size_t bytes, const void* beta, cudnnTensorStruct* x,
                                           void* x_data) {
  return convolve(handle, {Result::x, algorithm, *x, *w, *layer, *y}, alpha, x_data, w_data, y_data,
                  beta, workspace, bytes);
}

cudnnStatus_t cudnnGetConvolutionBackwardFilterWorkspaceSize(
    cudnnHandle_t /*handle*/, cudnnTensorStruct* x, cudnnTensorStruct* y,
    cudnnConvolutionStruct* layer, cudnnFilterStruct* w, cudnnConvolutionBwdFilterAlgo_t algorithm,
    size_t* bytes) {
  return query({Result::w, algorithm, *x, *w, *layer, *y}, bytes);
}

cudnnStatus_t cudnnFindConvolutionBackwardFilterAlgorithm(
    cudnnHandle_t /*handle*/, cudnnTensorStruct* x, cudnnTensorStruct* y,
    cudnnConvolutionStruct* layer, cudnnFilterStruct* w, int most, int* count,
    cudnnConvolutionBwdFilterAlgoPerf_t* timings) {
  return find({Result::w, 0, *x, *w, *layer, *y}, most, count, timings);
}

cudnnStatus_t cudnnConvolutionBackwardFilter(cudnnHandle_t handle, const void* alpha,
                                             cudnnTensorStruct* x, const void* x_data,
                                             cudnnTensorStruct* y, const void* y_data,
                                             cudnnConvolutionStruct* layer,
                                             cudnnConvolutionBwdFilterAlgo_t algorithm,
                                             void* workspace, size_t bytes, const void* beta,
                                             cudnnFilterStruct* w, void* w_data) {
  return convolve(handle, {Result::w, algorithm, *x, *w, *layer, *y}, alpha, x_data, w_data, y_data,
                  beta, workspace, bytes);
}
