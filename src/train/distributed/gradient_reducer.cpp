#include "train/distributed/gradient_reducer.hpp"

#include <bit>
#include <cstring>

#include "train/distributed/gradient_compression.hpp"

namespace tilewise {
namespace {

bool rounds(const ClusterConfig& config, int ranks) {
  return ranks > 1 && config.gradient_type != ClusterConfig::GradientType::fp32;
}

}  // namespace

void GradientReducer::claim(Job& job, Device& device, const ClusterConfig& config,
                            const ParameterList& list, int ranks) {
  if (ranks == 1) return;
  const Index bucket = std::min(kBucketValues * Index{sizeof(float)}, list.bytes());
  job.budget().reserve(2 * bucket);
  if (rounds(config, ranks)) {
    job.budget().claim(list.bytes());
  } else if (config.nccl && device.memory_space() == MemorySpace::device) {
    device.budget().claim(bucket);
  }
}

GradientReducer::GradientReducer(Job& job, Device& device, ProcessGroup& group,
                                 const ClusterConfig& config, const ParameterList& list,
                                 std::span<float> gradients)
    : group_(group),
      gradient_type_(config.gradient_type),
      list_(list),
      gradients_(gradients),
      comm_thread_(group) {
  if (rounds(config, group.size())) {
    residual_ = job.budget().allocate(list.bytes());
    std::memset(residual_.data(), 0, residual_.size());
  } else if (config.nccl && group.size() > 1) {
    all_reduce_ = device.make_all_reduce(group, std::min(kBucketValues, list.size()));
  } else {
    all_reduce_ = [&group](std::span<float> values) { group.all_reduce(values); };
  }
}

void GradientReducer::complete(const std::string& parameter) {
  complete_.insert(parameter);
  while (awaited_ < list_.names().size() && complete_.erase(list_.names()[awaited_]) > 0)
    ++awaited_;
  send_buckets();
}

void GradientReducer::finish() {
  awaited_ = list_.names().size();
  send_buckets();
  comm_thread_.wait();
  complete_.clear();
  awaited_ = unsent_ = 0;
}

void GradientReducer::send_buckets() {
  while (unsent_ < list_.size() && group_.size() > 1) {
    const Interval bucket = {unsent_, std::min(unsent_ + kBucketValues, list_.size())};
    if (bucket.end > list_.starts()[awaited_]) return;
    unsent_ = bucket.end;
    comm_thread_.push(
        [this, bucket] { all_reduce_ ? reduce_exactly(bucket) : reduce_compressed(bucket); });
  }
}

// Layers that are too small to divide fall to the root. It is then the busiest rank, and need not
// add up the others' zeros.
void GradientReducer::reduce_exactly(Interval bucket) {
  const std::span values = gradients_.subspan(bucket.begin, bucket.size());
  const auto is_set = [](float value) { return std::bit_cast<std::uint32_t>(value) != 0; };
  std::array others = {group_.rank() > 0 && std::ranges::any_of(values, is_set) ? 1.0 : 0.0};
  group_.all_reduce(others);
  others[0] > 0 ? all_reduce_(values) : group_.broadcast(std::as_writable_bytes(values));
  const Index rounds = others[0] > 0 ? 2 : 1;
  bytes_sent_ += rounds * std::ssize(std::as_bytes(values)) * (group_.size() - 1) / group_.size();
}

// Each rank adds up one part in float32, and tells the others. So a value is rounded twice, however
// many ranks there are.
void GradientReducer::reduce_compressed(Interval bucket) {
  const std::vector<Interval> own = runs_of(bucket, group_.rank());
  std::vector<std::string> sent(group_.size());
  std::vector<std::string> received(group_.size());
  for (int peer = 0; peer < group_.size(); ++peer) {
    if (peer == group_.rank()) continue;
    sent[peer] = encode(runs_of(bucket, peer));
    received[peer].resize(bytes_of(own));
  }
  exchange([&](int peer) -> std::string& { return sent[peer]; }, received);
  for (int peer = 0; peer < group_.size(); ++peer) {
    if (peer == group_.rank()) continue;
    add(received[peer], own);
    received[peer] = std::move(sent[peer]);  // It has the size of what comes back.
  }
  std::string& sums = received[group_.rank()] = encode(own);
  exchange([&](int) -> std::string& { return sums; }, received);
  for (int peer = 0; peer < group_.size(); ++peer) add(received[peer], runs_of(bucket, peer));
}

std::vector<Interval> GradientReducer::runs_of(Interval bucket, int rank) const {
  const auto cut = [&](Index i) { return bucket.begin + bucket.size() * i / group_.size(); };
  std::vector<Interval> runs;
  for (Interval rest = {cut(rank), cut(rank + 1)}; !rest.empty(); rest.begin = runs.back().end)
    runs.push_back(
        {rest.begin, std::min(*std::ranges::upper_bound(list_.starts(), rest.begin), rest.end)});
  return runs;
}

Index GradientReducer::bytes_of(std::span<const Interval> runs) const {
  Index bytes = 0;
  for (const Interval run : runs) bytes += compressed_bytes(gradient_type_, run.size());
  return bytes;
}

// Leaves those gradients 0.
std::string GradientReducer::encode(std::span<const Interval> runs) {
  std::string encoded(bytes_of(runs), '\0');
  auto* to = reinterpret_cast<std::byte*>(encoded.data());
  for (const Interval run : runs) {
    const std::span lost(residual_.as<float>() + run.begin, run.size());
    for (Index i = 0; i < run.size(); ++i) lost[i] += std::exchange(gradients_[run.begin + i], 0);
    compress_gradients(gradient_type_, lost, to);
    to += compressed_bytes(gradient_type_, run.size());
  }
  return encoded;
}

void GradientReducer::add(std::string_view encoded, std::span<const Interval> runs) {
  const auto* from = reinterpret_cast<const std::byte*>(encoded.data());
  for (const Interval run : runs) {
    add_decompressed(gradient_type_, from, gradients_.subspan(run.begin, run.size()));
    from += compressed_bytes(gradient_type_, run.size());
  }
}

void GradientReducer::exchange(const std::function<std::string&(int)>& sent,
                               std::span<std::string> received) {
  std::vector<ProcessGroup::PeerBuffer> out;
  std::vector<ProcessGroup::PeerBuffer> in;
  for (int peer = 0; peer < group_.size(); ++peer) {
    if (peer == group_.rank()) continue;
    bytes_sent_ +=
        std::ssize(out.emplace_back(peer, std::as_writable_bytes(std::span(sent(peer)))).bytes);
    in.emplace_back(peer, std::as_writable_bytes(std::span(received[peer])));
  }
  group_.exchange(out, in, Tag::gradient);
}

}  // namespace tilewise
