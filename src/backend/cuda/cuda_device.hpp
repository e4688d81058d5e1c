#pragma once

#include "backend/cuda/stream.hpp"
#include "backend/device.hpp"

namespace tilewise::cuda {

int count_gpus();
GpuRequirements requirements_of(const Resources& resources, int number);
std::unique_ptr<Device> make_device(Job& job, int number);

/// Launches the fastest kernel that copies between two types.
void launch_copy(auto& stream, const Domain& domain, const Tensor& from, const Tensor& to) {
  const auto is_vector_type = [](DType dtype) {
    return dtype == DType::f32 || dtype == DType::f16 || dtype == DType::bf16;
  };
  if (is_vector_type(from.dtype) && is_vector_type(to.dtype) && to.channels > 1)
    return stream.launch(domain, kernel::CopyVectors{from, to});
  stream.launch(domain, kernel::Copy{from, to});
}

// The synchronous calls of Device. Each makes one or more transfers through a StagingStream.

void copy_sync(const Gpu& gpu, const View& from, const View& to);
void fill(const Gpu& gpu, const View& out, const Pixel& pixel);
bool has_nan(const Gpu& gpu, const View& pixels);
void warp(const Gpu& gpu, const Warp& warp, const View& source, const View& out);
void recolour(const Gpu& gpu, std::span<const Recolour> operations, const View& source,
              const View& out);
void blur(const Gpu& gpu, const Blur& filter, const View& source, const View& out);

/// Implements `Device::make_all_reduce`. It charges the budget for `max_values` floats.
Device::AllReduce nccl_all_reduce(const Gpu& gpu, Budget& budget, ProcessGroup& group,
                                  Index max_values);

}  // namespace tilewise::cuda
