#include "backend/cuda/layers/gemm.hpp"
#include "backend/cuda/layers/library_algorithms.hpp"

namespace tilewise::cuda {
namespace {

class CublasEngine final : public LibraryAlgorithm {
 public:
  static constexpr double kSpeed = 0.8;

  CublasEngine(Queue& queue, const ConvProblem& problem)
      : LibraryAlgorithm({"cublas", kSpeed * speedup_of(problem.precision),
                          compute_type_of(problem.precision), DType::f32, true}),
        queue_(queue),
        problem_(problem) {
    load_cublas(queue);
  }

  std::optional<Index> workspace_bytes(Index samples, const Extent& y) override {
    const Index channels =
        std::max<Index>(volume(problem_.kernel()) * problem_.x_channels, problem_.y_channels);
    return std::in_range<int>(samples * volume(y) * channels) ? std::optional<Index>(0)
                                                              : std::nullopt;
  }

  Index calls(Index samples, const Extent& y) const override {
    return planes_of(samples, y) * problem_.kernel()[kZ] * problem_.kernel()[kY];
  }

  void run(Index samples, const Extent& y_extent, Address x, Address w, Address y,
           Address /*workspace*/, Index /*workspace_bytes*/) override {
    if (problem_.direction == ConvDirection::backward_data)
      return spread(samples, y_extent, x, w, y);
    const Index in_channels = problem_.x_channels;
    const Index out_channels = problem_.y_channels;
    run_gemm(queue_, {.pixels = samples * volume(y_extent),
                      .in_channels = in_channels,
                      .out_channels = out_channels,
                      .values = {x, in_channels},
                      .weights = {w, in_channels},
                      .sums = {y, out_channels},
                      .precision = problem_.precision,
                      .weights_are_transposed = true});
  }

 private:
  // A kernel of depth 1 lets all planes go into one GEMM.
  Index planes_of(Index samples, const Extent& y) const {
    return problem_.kernel()[kZ] > 1 ? samples * y[kZ] : 1;
  }

  // Each GEMM multiplies a row of y by one row of the kernel, and adds to a row of x.
  void spread(Index samples, const Extent& y_extent, Address x, Address w, Address y) const {
    const auto [deep, high, wide] = problem_.kernel();
    const Index size = size_of(traits.operands);
    const Index in_channels = problem_.y_channels;
    const Index out_channels = wide * problem_.x_channels;
    const Index pixels = y_extent[kX];
    const Index planes = planes_of(samples, y_extent);
    const Index rows = samples * y_extent[kZ] * y_extent[kY] / planes;
    for (Index plane = 0; plane < planes; ++plane) {
      for (Index tap = 0; tap < deep * high; ++tap) {
        const Index first_row = (plane * deep + tap / high) * rows * high + tap % high;
        run_gemm(queue_, {rows,
                          pixels,
                          in_channels,
                          out_channels,
                          {y + plane * rows * pixels * in_channels * size, in_channels,
                           pixels * in_channels},
                          {w + tap * out_channels * size, deep * high * out_channels},
                          {x + first_row * pixels * out_channels * sizeof(float), out_channels,
                           high * pixels * out_channels},
                          problem_.precision});
      }
    }
  }

  Queue& queue_;
  ConvProblem problem_;
};

}  // namespace

LibraryAlgorithms cublas_algorithms(Queue& queue, const ConvProblem& problem) {
  const bool windows_abut = std::ranges::all_of(problem.window, [](const SlidingWindow& window) {
    return window.kernel == window.stride && window.span() == window.kernel;
  });
  const bool is_product = problem.direction == ConvDirection::forward
                              ? volume(problem.kernel()) == 1
                              : problem.direction == ConvDirection::backward_data;
  if (!windows_abut || !is_product || problem.groups > 1) return {};
  return {std::make_shared<CublasEngine>(queue, problem)};
}

}  // namespace tilewise::cuda
