#pragma once

#include "backend/cpu/layers/row_kernels.hpp"
#include "backend/device.hpp"

// The CPU's kernels for the layers that memory bandwidth limits: all but convolutions.

namespace tilewise::cpu {

AlgorithmInfo memory_bound_algorithm(const Layer& layer, int threads);
std::unique_ptr<Kernel> prepare_memory_bound(Job& job, const Layer& layer);

std::unique_ptr<Kernel> prepare_pool(Job& job, const GlobalPool& op, const Layer& layer);
std::unique_ptr<Kernel> prepare_pool(Job& job, const PlanePool& op, const Layer& layer);
std::unique_ptr<Kernel> prepare_pool(Job& job, const GlobalArgMax& op, const Layer& layer);

enum class Direction { forward, backward };

/// The kernel of a resampling, or of its `Vjp`.
std::unique_ptr<Kernel> prepare_resample(const Resample& op, Direction direction);

/// Whether a layer is a pool that is quicker one axis at a time.
bool is_separable_pool(const Layer& layer);
inline constexpr Index kSeparablePoolWorkspace = 64 * kKiB;
std::unique_ptr<Kernel> prepare_separable_pool(const Resample& op);

// The SIMD loops of layers that compute statistics, or apply them.

/// Adds a row to each channel's total. For moments, the totals of the squares follow those.
void accumulate(GlobalPool::Kind kind, const Row& in, double* totals);
/// Accumulates `GlobalPool::Kind::sum_of_products`. The moments may be null.
void accumulate_products(const Row& first, const Row& second, const float* moments, double* totals);

void apply(const ChannelPool& op, const Row& in, const Row& out);
/// Uses the moments of each pixel's own channels.
void apply(const Normalize& op, const Row& in, const Row& out);
void apply(const Normalize& op, const Row& in, const float* moments, const Row& out);

std::unique_ptr<Kernel> prepare_loss(Job& job, const LossReduce& op, const Layer& layer);
std::unique_ptr<Kernel> prepare_loss(Job& job, const LossGradient& op, const Layer& layer);

std::unique_ptr<Kernel> prepare_vjp(const Vjp& op);

}  // namespace tilewise::cpu
