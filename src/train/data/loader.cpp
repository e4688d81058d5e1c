// Workers take samples in order. Each sample is a small job of its own, which writes straight into
// its place in the batch, and all of them share one tile cache.

#include "train/data/loader.hpp"

#include <unistd.h>

#include <shared_mutex>

#include "base/error.hpp"
#include "memory/budget.hpp"
#include "platform/process_lock.hpp"
#include "threads/thread_group.hpp"

namespace tilewise {

// Hands out memory that may outlive it, and keeps the last block that came back for the next
// request. A fresh block costs a page fault for every page, and freeing one stalls a GPU.
class BlockPool {
 public:
  using Allocate = std::function<std::shared_ptr<std::byte>(Index bytes)>;

  // Blocks larger than `bytes` are not kept.
  explicit BlockPool(Index bytes, Allocate allocate = on_host)
      : largest_(bytes), allocate_(std::move(allocate)) {}

  std::shared_ptr<std::byte> take(Index bytes) const {
    Block block;
    {
      const ProcessLock lock;
      std::swap(block, *idle_);
    }
    if (block.bytes != bytes) {
      block = {};
      block = {allocate_(bytes), bytes};
    }
    const std::weak_ptr<Block> pool = bytes <= largest_ ? idle_ : nullptr;
    std::byte* const data = block.memory.get();
    return {data, [pool, lent = std::move(block)](std::byte*) mutable {
              Block returned = std::move(lent);
              if (const std::shared_ptr<Block> kept = pool.lock()) {
                const ProcessLock lock;
                std::swap(*kept, returned);
              }
            }};
  }

 private:
  struct Block {
    std::shared_ptr<std::byte> memory;
    Index bytes = 0;
  };

  static std::shared_ptr<std::byte> on_host(Index bytes) {
    struct Held {
      explicit Held(Index size) : budget(size), buffer(budget.allocate(size)) {}
      Budget budget;
      Buffer buffer;
    };
    const auto held = std::make_shared<Held>(bytes);
    return {held, held->buffer.data()};
  }

  Index largest_;
  Allocate allocate_;
  std::shared_ptr<Block> idle_ = std::make_shared<Block>();
};

namespace {

// Eighths of the budget.
constexpr Index kForJobs = 4;
constexpr Index kForBatches = 2;
constexpr Index kForBlockPool = 1;
constexpr Index kForCache = 1;

constexpr Index kMaskAlignment = 64;
constexpr Index kLargestCache = 128 * kMiB;
constexpr Index kUsualJobBytes = 12 * kMiB;
constexpr Index kBatchesAhead = 2;  // Or as many as keep all threads busy.
// A sample of this many pixels can keep another thread busy by itself.
constexpr Index kPixelsPerThread = Index{1} << 20;
constexpr std::chrono::milliseconds kPollInterval{20};

Index budget_for(Index job_bytes) { return ceil_div(job_bytes, kForJobs) * 8; }

void check_alike(const ArrayPtr& first, const ArrayPtr& other) {
  if (!first) return;
  const ArrayInfo& a = first->info();
  const ArrayInfo& b = other->info();
  if (a.shape() == b.shape() && a.dtype == b.dtype) return;
  throw UsageError("batch_size: samples of {} {} and {} {} cannot share a batch",
                   join(a.shape(), " x "), name_of(a.dtype), join(b.shape(), " x "),
                   name_of(b.dtype))
      .with_hint("end the pipeline with a crop or a scale to one size, or use batches of 1");
}

Resources without_callbacks(Resources resources) {
  resources.cancelled = {};
  resources.on_progress = {};
  resources.on_warning = {};
  return resources;
}

}  // namespace

class Loader::Workers {
 public:
  Workers(std::shared_ptr<const DataSet> data, const BatchPlan& plan, Resources resources,
          const std::optional<GpuMemory>& gpu)
      : data_(std::move(data)),
        plan_(plan),
        batch_size_(std::max<Index>(indices_of(0).size(), 1)),
        resource_grant_(without_callbacks(std::move(resources)),
                        ResourceGrant::Lifetime::long_lived),
        total_(resource_grant_.resources()),
        count_(std::clamp<Index>(share(kForJobs) / kUsualJobBytes, 1,
                                 std::clamp<Index>(plan.batches * batch_size_, 1, total_.threads))),
        cache_budget_(std::min(share(kForCache), kLargestCache)),
        host_pool_(share(kForBlockPool)),
        gpu_(gpu),
        gpu_pool_(gpu ? gpu->largest_batch : 0,
                  [this](Index bytes) { return gpu_->device->allocate(bytes); }),
        untaken_(indices_of(0)) {
    cache_.add_reader(0, {cache_budget_.limit()});
    for (Index i = 0; i < count_; ++i) threads_.start([this] { work(); });
  }

  std::optional<Batch> next(const std::function<bool()>& cancelled) {
    std::unique_lock lock(mutex_);
    if (indices_of(due_).empty()) return std::nullopt;
    awaited_ = due_;
    changed_.notify_all();
    const auto is_ready = [&] {
      return failure_ || slots_[due_].finished == indices_of(due_).size();
    };
    while (!changed_.wait_for(lock, kPollInterval, is_ready)) {
      lock.unlock();
      if (cancelled && cancelled()) throw CancelledError("interrupted");
      lock.lock();
    }
    if (failure_) std::rethrow_exception(failure_);
    Slot slot = std::move(slots_.extract(due_++).mapped());
    held_ -= slot.bytes;
    changed_.notify_all();
    lock.unlock();
    if (slot.error) std::rethrow_exception(slot.error);
    return std::move(slot.batch);
  }

 private:
  struct Slot {
    Batch batch;
    DataSet::Sample first;  // The first to arrive.
    Index bytes = 0;
    Index finished = 0;
    std::exception_ptr error;
  };

  void stop() {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
    changed_.notify_all();
  }

  Index share(Index eighths) const { return total_.memory / 8 * eighths; }

  Interval indices_of(Index batch) const {
    return batch < plan_.batches ? plan_.indices_of(batch) : Interval{};
  }

  // Returns a batch's number, and a sample's index in the epoch.
  std::optional<std::pair<Index, Index>> take_sample() {
    const std::lock_guard lock(mutex_);
    if (untaken_.empty()) untaken_ = indices_of(++taken_);
    if (untaken_.empty() || stopping_) return std::nullopt;
    return std::pair(taken_, untaken_.begin++);
  }

  void work() try {
    while (const auto sample = take_sample()) {
      const auto [batch, index] = *sample;
      std::vector<std::string> warnings;
      std::exception_ptr error;
      try {
        make_sample(batch, index, warnings);
      } catch (...) {
        error = std::current_exception();
      }
      const std::lock_guard lock(mutex_);
      Slot& slot = slots_[batch];
      if (!slot.error) slot.error = error;
      slot.batch.warnings.insert(slot.batch.warnings.end(), warnings.begin(), warnings.end());
      if (++slot.finished == indices_of(batch).size()) changed_.notify_all();
    }
  } catch (...) {
    const std::lock_guard lock(mutex_);
    failure_ = std::current_exception();
    changed_.notify_all();
  }

  void make_sample(Index number, Index index, std::vector<std::string>& warnings) {
    const auto run = [&](const JobPlanner& plan, Index pixels) {
      const Report report = run_within_share(plan, pixels);
      warnings.insert(warnings.end(), report.warnings.begin(), report.warnings.end());
    };
    // Looking for tissue reads a whole level, so it gets all threads, and the others find it done.
    const JobRunner statistic = [&](const JobPlanner& plan) { run(plan, kMaxDimension); };
    const DataSet::Sample sample = data_->sample(plan_.epoch, index, statistic);
    Batch& batch = admit(number, sample);
    const Index i = index - indices_of(number).begin;
    batch.samples[i] = sample;
    const auto write = [&](const ArrayPtr& array, std::byte* all) {
      run(load_job(*array, all + i * bytes_of(array), batch.space), array->info().box().volume());
    };
    write(sample.image, batch.images.get());
    if (sample.mask) write(sample.mask, batch.masks.get());
  }

  // Waits until the sample's batch may have its memory.
  Batch& admit(Index number, const DataSet::Sample& sample) {
    const Index count = indices_of(number).size();
    const Index image_bytes = round_up(count * bytes_of(sample.image), kMaskAlignment);
    const Index bytes = image_bytes + count * bytes_of(sample.mask);
    const Index ahead = std::max(kBatchesAhead, ceil_div(2 * count_, batch_size_));
    const bool is_on_gpu = gpu_ && bytes <= gpu_->largest_batch;
    const Index room = is_on_gpu ? gpu_->bytes - GpuMemory::kBatchesInUse * gpu_->largest_batch
                                 : share(kForBatches);

    std::unique_lock lock(mutex_);
    Slot& slot = slots_[number];
    changed_.wait(lock, [&] {
      return stopping_ || slot.bytes > 0 || number == awaited_ ||
             (number < due_ + ahead && held_ + bytes <= room);
    });
    if (stopping_) throw CancelledError("the loader has stopped");
    if (slot.bytes == 0) {
      slot.batch.images = (is_on_gpu ? gpu_pool_ : host_pool_).take(bytes);
      slot.batch.space = is_on_gpu ? MemorySpace::device : MemorySpace::host;
      slot.batch.masks = {slot.batch.images, slot.batch.images.get() + image_bytes};
      slot.batch.samples.resize(count);
      slot.first = sample;
      held_ += slot.bytes = bytes;
      changed_.notify_all();
    }
    check_alike(slot.first.image, sample.image);
    check_alike(slot.first.mask, sample.mask);
    return slot.batch;
  }

  // A job that is too large for one worker's share, or that can use all threads, runs alone.
  Report run_within_share(const JobPlanner& plan, Index pixels) {
    Resources resources = total_;
    resources.cancelled = [this] { return stopping_.load(); };
    const SharedCache shared = {&cache_, cache_budget_.limit() / count_};
    if (count_ > 1 && pixels < kPixelsPerThread * total_.threads) {
      resources.memory = share(kForJobs) / count_;
      resources.threads = total_.threads / static_cast<int>(count_);
      try {
        const std::shared_lock together(running_);
        return run_job(resources, plan, shared);
      } catch (const BudgetTooSmall&) {  // NOLINT(bugprone-empty-catch): it is tried again below.
      }
    }
    resources.memory = std::max<Index>(share(kForJobs), 1);
    resources.threads = total_.threads;
    try {
      const std::lock_guard alone(running_);
      return run_job(resources, plan, pixels < kPixelsPerThread ? shared : SharedCache{});
    } catch (const BudgetTooSmall& error) {
      throw BudgetTooSmall(total_.memory, budget_for(error.needed()));
    }
  }

  const std::shared_ptr<const DataSet> data_;
  const BatchPlan plan_;
  const Index batch_size_;
  const ResourceGrant resource_grant_;
  const Resources& total_;
  const Index count_;  // The number of workers.
  Budget cache_budget_;
  TileCache cache_{cache_budget_};
  BlockPool host_pool_;
  const std::optional<GpuMemory> gpu_;
  BlockPool gpu_pool_;
  std::shared_mutex running_;

  std::atomic<bool> stopping_ = false;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::map<Index, Slot> slots_;
  Index taken_ = 0;   // The batch that workers take samples from,
  Interval untaken_;  // and what is left of it.
  Index due_ = 0;     // The batch that `next` gives next.
  Index awaited_ = -1;
  Index held_ = 0;
  std::exception_ptr failure_;  // A worker's error that belongs to no sample.
  ThreadGroup threads_{[this] { stop(); }};
};

Loader::BatchPlan Loader::BatchPlan::of(Index epoch, Interval indices, Index batch_size) {
  return {epoch, ceil_div(indices.size(), batch_size), [=](Index batch) {
            const Index begin = indices.begin + batch * batch_size;
            return intersect({begin, begin + batch_size}, indices);
          }};
}

Index Loader::batch_bytes(Index samples, Index bytes_each) {
  return samples * bytes_each + kMaskAlignment;
}

Index Loader::min_bytes(const DataSet& data) { return budget_for(min_job_bytes(data)); }

void Loader::check_budget(const DataSet& data, Index memory) {
  const Index needed = min_bytes(data);
  if (memory != 0 && needed > memory) throw BudgetTooSmall(memory, needed);
}

Loader::Loader(std::shared_ptr<const DataSet> data, const BatchPlan& plan, Resources resources,
               const std::optional<GpuMemory>& gpu)
    : workers_(std::make_unique<Workers>(std::move(data), plan, std::move(resources), gpu)),
      process_(getpid()) {}

Loader::~Loader() {
  // A forked child has none of the threads, and may find the locks taken.
  if (getpid() != process_) std::ignore = workers_.release();
}

std::optional<Batch> Loader::next(const std::function<bool()>& cancelled) {
  if (getpid() != process_)
    throw UsageError("this iterator was started before a fork")
        .with_hint("start another in this process");
  return workers_->next(cancelled);
}

}  // namespace tilewise
