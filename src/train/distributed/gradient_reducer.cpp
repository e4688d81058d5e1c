#include "train/distributed/gradient_reducer.hpp"

#include <bit>
#include <cstring>

namespace tilewise {
namespace {

bool compresses(const ClusterConfig& config, int ranks) {
  return ranks > 1 && config.gradient_type != ClusterConfig::GradientType::fp32;
}

using GradientType = ClusterConfig::GradientType;

// IEEE's half, or its first byte. What is below the normal range becomes 0.
template <class Code>
struct SmallFloat {
  static constexpr int kSignShift = 32 - 8 * sizeof(Code);
  static constexpr int kMantissa = 8 * sizeof(Code) - 6;
  static constexpr int kDropped = 23 - kMantissa;
  static constexpr int32_t kRebias = (127 - 15) << kMantissa;
  static constexpr uint32_t kSign = 1U << 31;

  static Code encode(float value) {
    const auto bits = std::bit_cast<uint32_t>(value);
    const int32_t size =
        static_cast<int32_t>(((bits & ~kSign) + (1U << (kDropped - 1))) >> kDropped) - kRebias;
    return static_cast<Code>(size < 1 << kMantissa ? 0 : (bits & kSign) >> kSignShift | size);
  }

  static float decode(uint32_t code) {
    const uint32_t sign = code << kSignShift & kSign;
    const uint32_t size = code & ~(kSign >> kSignShift);
    return std::bit_cast<float>(size == 0 ? 0 : sign | (size + kRebias) << kDropped);
  }

  static void encode(std::span<float> values, std::byte* to) {
    constexpr float kTop = 0x1p15F;
    constexpr float kLeastUnit = 0x1p-110F;
    uint32_t largest = 0;  // As bits, among which NaN is the largest.
    for (const float value : values)
      largest = std::max(largest, std::bit_cast<uint32_t>(value) & ~kSign);
    const float unit = std::max(std::bit_cast<float>(largest) / kTop, kLeastUnit);
    const float scale = 1 / unit;
    std::memcpy(to, &unit, sizeof unit);
    for (size_t i = 0; i < values.size(); ++i) {
      const Code code = encode(values[i] * scale);
      std::memcpy(to + sizeof unit + i * sizeof code, &code, sizeof code);
      values[i] -= decode(code) * unit;
    }
  }

  static void add(const std::byte* from, std::span<float> sums) {
    float unit = 0;
    std::memcpy(&unit, from, sizeof unit);
    for (size_t i = 0; i < sums.size(); ++i) {
      Code code = 0;
      std::memcpy(&code, from + sizeof unit + i * sizeof code, sizeof code);
      sums[i] += decode(code) * unit;
    }
  }
};

}  // namespace

void GradientReducer::claim(Job& job, Device& device, const ClusterConfig& config,
                            const ParameterList& list, int ranks) {
  if (ranks == 1) return;
  const Index bucket = std::min(kBucketValues * Index{sizeof(float)}, list.bytes());
  job.budget().reserve(2 * bucket);
  if (compresses(config, ranks)) {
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
  if (compresses(config, group.size())) {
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
  const std::vector<Interval> own = segments_of(bucket, group_.rank());
  std::vector<std::string> sent(group_.size());
  std::vector<std::string> received(group_.size());
  for (int peer = 0; peer < group_.size(); ++peer) {
    if (peer == group_.rank()) continue;
    sent[peer] = encode(segments_of(bucket, peer));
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
  for (int peer = 0; peer < group_.size(); ++peer) add(received[peer], segments_of(bucket, peer));
}

std::vector<Interval> GradientReducer::segments_of(Interval bucket, int rank) const {
  const auto cut = [&](Index i) { return bucket.begin + bucket.size() * i / group_.size(); };
  std::vector<Interval> segments;
  for (Interval rest = {cut(rank), cut(rank + 1)}; !rest.empty(); rest.begin = segments.back().end)
    segments.push_back(
        {rest.begin, std::min(*std::ranges::upper_bound(list_.starts(), rest.begin), rest.end)});
  return segments;
}

Index GradientReducer::bytes_of(std::span<const Interval> segments) const {
  Index bytes = 0;
  for (const Interval segment : segments) bytes += compressed_bytes(gradient_type_, segment.size());
  return bytes;
}

// Leaves those gradients 0.
std::string GradientReducer::encode(std::span<const Interval> segments) {
  std::string encoded(bytes_of(segments), '\0');
  auto* to = reinterpret_cast<std::byte*>(encoded.data());
  for (const Interval segment : segments) {
    const std::span residual(residual_.as<float>() + segment.begin, segment.size());
    for (Index i = 0; i < segment.size(); ++i)
      residual[i] += std::exchange(gradients_[segment.begin + i], 0);
    compress_gradients(gradient_type_, residual, to);
    to += compressed_bytes(gradient_type_, segment.size());
  }
  return encoded;
}

void GradientReducer::add(std::string_view encoded, std::span<const Interval> segments) {
  const auto* from = reinterpret_cast<const std::byte*>(encoded.data());
  for (const Interval segment : segments) {
    add_decompressed(gradient_type_, from, gradients_.subspan(segment.begin, segment.size()));
    from += compressed_bytes(gradient_type_, segment.size());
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

Index compressed_bytes(GradientType type, Index values) {
  return Index{sizeof(float)} + values * (type == GradientType::fp8 ? 1 : 2);
}

void compress_gradients(GradientType type, std::span<float> values, std::byte* to) {
  type == GradientType::fp8 ? SmallFloat<uint8_t>::encode(values, to)
                            : SmallFloat<uint16_t>::encode(values, to);
}

void add_decompressed(GradientType type, const std::byte* from, std::span<float> sums) {
  type == GradientType::fp8 ? SmallFloat<uint8_t>::add(from, sums)
                            : SmallFloat<uint16_t>::add(from, sums);
}

}  // namespace tilewise
