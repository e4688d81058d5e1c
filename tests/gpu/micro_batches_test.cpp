#include "backend/cuda/gpu.hpp"
#include "cudnn/legacy_api.hpp"
#include "rig.hpp"
#include "tilewise/cudnn.hpp"

namespace tilewise {
namespace {

// With what a caller's own program would use.
struct CallersCudnn : cuda::LegacyCudnn {
  TILEWISE_FUNCTION(cudnnCreate);
  TILEWISE_FUNCTION(cudnnDestroy);
  TILEWISE_FUNCTION(cudnnCreateFilterDescriptor);
  TILEWISE_FUNCTION(cudnnDestroyFilterDescriptor);
  TILEWISE_FUNCTION(cudnnSetFilterNdDescriptor);
  TILEWISE_FUNCTION(cudnnCreateConvolutionDescriptor);
  TILEWISE_FUNCTION(cudnnDestroyConvolutionDescriptor);
  TILEWISE_FUNCTION(cudnnSetConvolutionNdDescriptor);
  TILEWISE_FUNCTION(cudnnSetConvolutionMathType);
};

const CallersCudnn& cudnn() {
  static const CallersCudnn loaded;
  return loaded;
}

// Seven samples, which no power of two divides, through a 3 x 3 convolution that keeps their size.
class MicroBatches : public testing::Test {
 protected:
  static constexpr int kBatch = 7;
  static constexpr int kMaps = 4;
  static constexpr int kSide = 12;

  MicroBatches() {
    const int sides[] = {kBatch, kMaps, kSide, kSide};
    const int strides[] = {kMaps * kSide * kSide, kSide * kSide, kSide, 1};
    const int filters[] = {kMaps, kMaps, 3, 3};
    const int ones[] = {1, 1};
    cudnn().cudnnSetTensorNdDescriptor(tensor_.get(), CUDNN_DATA_FLOAT, 4, sides, strides);
    cudnn().cudnnSetFilterNdDescriptor(filter_.get(), CUDNN_DATA_FLOAT, CUDNN_TENSOR_NCHW, 4,
                                       filters);
    cudnn().cudnnSetConvolutionNdDescriptor(layer_.get(), 2, ones, ones, ones,
                                            CUDNN_CROSS_CORRELATION, CUDNN_DATA_FLOAT);
    cudnn().cudnnSetConvolutionMathType(layer_.get(), CUDNN_FMA_MATH);
  }

  MicroBatchedConvolution within(size_t limit, Policy policy = Policy::power_of_two) const {
    return {handle_.get(), tensor_.get(), filter_.get(), layer_.get(),
            tensor_.get(), limit,         policy};
  }

  // Calls `visit(x, w, y)` with the places of the values in each product.
  template <class Visit>
  static void for_each_product(Visit visit) {
    for (int y = 0; y < kBatch * kMaps * kSide * kSide; ++y) {
      const int map = y / kSide / kSide;
      for (int k = 0; k < kMaps * 9; ++k) {
        const int row = y / kSide % kSide + k / 3 % 3 - 1;
        const int column = y % kSide + k % 3 - 1;
        if (std::min(row, column) >= 0 && std::max(row, column) < kSide)
          visit(((map / kMaps * kMaps + k / 9) * kSide + row) * kSide + column,
                map % kMaps * kMaps * 9 + k, y);
      }
    }
  }

  Rig rig_;
  cuda::Gpu::ScopedContext use_{cuda::Gpu::numbered(0)};
  std::shared_ptr<cudnnContext> handle_ = cuda::owned(cudnn().cudnnCreate, cudnn().cudnnDestroy);
  std::shared_ptr<cudnnTensorStruct> tensor_ =
      cuda::owned(cudnn().cudnnCreateTensorDescriptor, cudnn().cudnnDestroyTensorDescriptor);
  std::shared_ptr<cudnnFilterStruct> filter_ =
      cuda::owned(cudnn().cudnnCreateFilterDescriptor, cudnn().cudnnDestroyFilterDescriptor);
  std::shared_ptr<cudnnConvolutionStruct> layer_ = cuda::owned(
      cudnn().cudnnCreateConvolutionDescriptor, cudnn().cudnnDestroyConvolutionDescriptor);
};

TEST_F(MicroBatches, GiveTheWholeBatchsResultsInAllDirections) {
  constexpr float kAlpha = 2;
  constexpr float kBeta = 0.5;
  std::mt19937 random(0);
  const auto noise = [&](int count) {
    return Held(DType::f32, count, Box::of({1, 1, 1})).randomize(random, -1, 1);
  };
  const std::array given = {noise(kBatch * kMaps * kSide * kSide), noise(kMaps * kMaps * 9),
                            noise(kBatch * kMaps * kSide * kSide)};
  const std::array expected = {given[0].twin(), given[1].twin(), given[2].twin()};
  for (size_t k = 0; k < given.size(); ++k) {
    for (Index i = 0; i < given[k].count(); ++i) expected[k].set(i, kBeta * given[k][i]);
  }
  for_each_product([&](int x, int w, int y) {
    expected[0].set(x, expected[0][x] + kAlpha * given[1][w] * given[2][y]);
    expected[1].set(w, expected[1][w] + kAlpha * given[0][x] * given[2][y]);
    expected[2].set(y, expected[2][y] + kAlpha * given[0][x] * given[1][w]);
  });

  constexpr size_t kLimit = 64 * kKiB;
  const MicroBatchedConvolution convolution = within(kLimit);
  EXPECT_LE(convolution.workspace_bytes(), kLimit);
  if (simulator() != nullptr) {
    EXPECT_NE(convolution.describe(), within(kLimit, Policy::undivided).describe());
  }
  const auto place = [&](size_t k) { return Placed(*rig_.gpu, given[k].view); };
  const std::array in = {place(0), place(1), place(2)};
  const std::array out = {place(0), place(1), place(2)};
  const auto workspace = rig_.gpu->allocate(static_cast<Index>(convolution.workspace_bytes()));
  convolution.backward_data(&kAlpha, in[1].view.data, in[2].view.data, workspace.get(), &kBeta,
                            out[0].view.data);
  convolution.backward_filter(&kAlpha, in[0].view.data, in[2].view.data, workspace.get(), &kBeta,
                              out[1].view.data);
  convolution.forward(&kAlpha, in[0].view.data, in[1].view.data, workspace.get(), &kBeta,
                      out[2].view.data);
  rig_.gpu->synchronize_device();
  for (size_t k = 0; k < given.size(); ++k) {
    const Held actual = given[k].twin();
    rig_.gpu->copy_sync(out[k].view, actual.view);
    expect_near(actual, expected[k], 1e-4);
  }
}

}  // namespace
}  // namespace tilewise
