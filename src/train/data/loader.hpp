#pragma once

#include "backend/device.hpp"
#include "train/data/data_set.hpp"

namespace tilewise {

/// Samples of one shape, one after another in memory. It may outlive its loader.
struct Batch {
  std::vector<DataSet::Sample> samples;
  std::shared_ptr<std::byte> images;
  std::shared_ptr<std::byte> masks;
  MemorySpace space = MemorySpace::host;
  std::vector<std::string> warnings;
};

/// Makes some of an epoch's batches on worker threads, prefetching as far as the budget allows. The
/// batch that `next` is waiting for, and those that it has returned, do not count against the
/// budget.
class Loader {
 public:
  struct BatchPlan {
    /// Cuts a range of sample indices into batches, of which the last may be short.
    static BatchPlan of(Index epoch, Interval indices, Index batch_size);

    Index epoch = 0;
    Index batches = 0;
    std::function<Interval(Index)> indices_of;  ///< A batch's indices in the epoch.
  };

  /// Memory for batches on the GPU that makes them. The device must outlive the batches.
  struct GpuMemory {
    static constexpr Index kBatchesInUse = 3;  ///< The caller holds two, and one awaits reuse.

    Device* device;
    Index largest_batch;  ///< Larger ones are made on the host.
    Index bytes;          ///< For the batches in use and the prefetched ones.
  };
  /// Returns an upper bound on the memory of a batch.
  static Index batch_bytes(Index samples, Index bytes_each);

  /// Fails, before any pixel is read, if some image does not suit `data.pipeline`, or if `memory`
  /// is stated and too small.
  static void check_budget(const DataSet& data, Index memory);

  /// Returns the smallest memory budget that the loader can run in.
  static Index min_bytes(const DataSet& data);

  /// Does not use the callbacks of `resources`.
  Loader(std::shared_ptr<const DataSet> data, const BatchPlan& plan, Resources resources,
         const std::optional<GpuMemory>& gpu = {});
  Loader(const Loader&) = delete;
  ~Loader();

  /// Returns nothing after the last batch. A batch that fails throws, and the next call goes on
  /// after it. `cancelled` is polled during the wait, and true throws ErrorKind::cancelled.
  std::optional<Batch> next(const std::function<bool()>& cancelled);

 private:
  class Workers;
  std::unique_ptr<Workers> workers_;
  pid_t process_;
};

}  // namespace tilewise
