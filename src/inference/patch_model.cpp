#include "inference/patch_model.hpp"

#include "inference/network_array.hpp"
#include "inference/ort_model.hpp"
#include "inference/patch_executor.hpp"

namespace tilewise {
namespace {

class ExecutorModel final : public PatchModel {
 public:
  ExecutorModel(const Inference& inference, const Extent& extent)
      : inference_(inference), graph_(inference.graph_at(extent)), extent_(extent) {}

  OutputGeometry output_geometry() const override { return output_geometry_of(graph_, extent_); }

  std::unique_ptr<Runner> open(Job& job, Index batch, const WorkEstimate& load) const override {
    reserve_model(job, *inference_.model, graph_);
    return std::make_unique<PatchExecutor>(
        job, graph_,
        PatchExecutor::Config{extent_,
                              {Box::of(output_geometry().extent)},
                              batch,
                              load,
                              inference_.options.precision,
                              inference_.model->largest_parameter_bytes()});
  }

 private:
  Inference inference_;
  Graph graph_;
  Extent extent_;
};

}  // namespace

std::unique_ptr<PatchModel> patch_model(const Inference& inference, const Extent& extent) {
  try {
    return std::make_unique<ExecutorModel>(inference, extent);
  } catch (const Unsupported& error) {
    return ort_model(inference, extent, error.what());
  }
}

}  // namespace tilewise
