#include "runtime/checkpoint_store.hpp"

#include <unistd.h>

#include "base/error.hpp"

namespace tilewise {
namespace {

constexpr Index kLeastStripeBytes = 64 * kKiB;
constexpr int kMostFiles = 4;  // For each tensor.
// Training can keep hundreds at once, and a process may have only a thousand files open.
constexpr size_t kMostStriped = 4;

}  // namespace

CheckpointStore::CheckpointStore(Job& job, Device& device, const Graph& graph,
                                 const Schedule& schedule, int batch)
    : job_(job),
      device_(device),
      graph_(graph),
      checkpoints_(schedule.checkpoints),
      batch_(batch),
      memory_(device.allocate(schedule.checkpoint_bytes)) {}

void CheckpointStore::begin_pass(int pass, bool clear) {
  for (const CheckpointedTensor& checkpoint : checkpoints_) {
    if (pass < checkpoint.first_pass || checkpoint.last_pass < pass) files_.erase(checkpoint.node);
  }
  for (const CheckpointedTensor& checkpoint : checkpoints_) {
    if (checkpoint.first_pass != pass) continue;
    const Index bytes = checkpoint.bytes;
    if (checkpoint.offset && clear) device_.clear(view_of(checkpoint.node).data, bytes);
    if (checkpoint.offset) continue;
    // Threads write neighbouring rows.
    const Index stripe =
        round_up(kLeastStripeBytes, std::max<Index>(view_of(checkpoint.node).row_bytes(), 1));
    const int files =
        files_.size() < kMostStriped ? std::min(2 * job_.threads() - 1, kMostFiles) : 1;
    files_.insert_or_assign(checkpoint.node,
                            StripedFile(job_.resources().scratch, bytes, stripe, files));
    job_.count(&Report::scratch_bytes, bytes);
  }
}

View CheckpointStore::view_of(int node) const {
  const CheckpointedTensor& checkpoint =
      *std::ranges::find(checkpoints_, node, &CheckpointedTensor::node);
  View view = graph_.nodes[node].view(
      checkpoint.offset ? memory_.get() + *checkpoint.offset : nullptr, checkpoint.box, batch_);
  view.space = device_.memory_space();
  return view;
}

// A file holds its tensor as memory would. Visits each stretch that is whole in both.
template <class Visit>
void CheckpointStore::for_each_range(int node, const View& view, Visit visit) const {
  const Box stored = view_of(node).box;
  const Extent whole = stored.extent();
  const Point origin = stored.origin();
  const Extent size = view.box.extent();
  const Index rows = size[kX] == whole[kX] && view.stride[kY] == view.row_bytes() ? size[kY] : 1;
  const Index in_plane = size[kY] / rows;
  job_.parallel_for(view.batch * size[kZ] * in_plane, [&](Index i, int) {
    const auto sample = static_cast<int>(i / in_plane / size[kZ]);
    const Index z = view.box[kZ].begin + i / in_plane % size[kZ];
    const Index y = view.box[kY].begin + i % in_plane;
    const Index pixel =
        ((sample * whole[kZ] + z - origin[kZ]) * whole[kY] + y - origin[kY]) * whole[kX] +
        view.box[kX].begin - origin[kX];
    visit(pixel * view.pixel_bytes(),
          bytes_at(view.sample(sample).row(z, y), rows * view.row_bytes()));
  });
}

void CheckpointStore::write(int node, const View& pixels) const {
  const StripedFile& file = files_.at(node);
  for_each_range(node, pixels,
                 [&](Index at, std::span<std::byte> bytes) { file.write(at, bytes); });
}

void CheckpointStore::read(int node, const View& out) const {
  const StripedFile& file = files_.at(node);
  for_each_range(node, out, [&](Index at, std::span<std::byte> bytes) { file.read(at, bytes); });
}

StripedFile::StripedFile(const std::filesystem::path& folder, Index bytes, Index stripe_bytes,
                         int files)
    : stripe_bytes_(stripe_bytes) {
  const Index stripes = ceil_div(bytes, stripe_bytes);
  while (std::ssize(files_) < std::min<Index>(files, stripes)) {
    const File& file = files_.emplace_back(File::scratch(folder, bytes));
    if (ftruncate(*file.descriptor(), ceil_div(stripes, files) * stripe_bytes) != 0)
      fail_with_errno(file.name(), "write");
  }
}

template <class Byte, class Visit>
void StripedFile::for_each_stripe(Index offset, std::span<Byte> bytes, Visit visit) const {
  while (!bytes.empty()) {
    const Index stripe = offset / stripe_bytes_;
    const Index within = offset % stripe_bytes_;
    const Index count = std::min(std::ssize(bytes), stripe_bytes_ - within);
    visit(files_[stripe % files_.size()], stripe / std::ssize(files_) * stripe_bytes_ + within,
          bytes.first(count));
    offset += count;
    bytes = bytes.subspan(count);
  }
}

void StripedFile::write(Index offset, std::span<const std::byte> bytes) const {
  for_each_stripe(offset, bytes, std::mem_fn(&File::write));
}

void StripedFile::read(Index offset, std::span<std::byte> bytes) const {
  for_each_stripe(offset, bytes, std::mem_fn(&File::read));
}

}  // namespace tilewise
