#include "runtime/halo_exchange.hpp"

namespace tilewise {

HaloExchange::HaloExchange(Job& job, Device& device, ProcessGroup& group, const Schedule& schedule,
                           const CheckpointStore& tensors)
    : job_(job),
      device_(device),
      group_(group),
      schedule_(schedule),
      tensors_(tensors),
      buffer_(job.budget().allocate(schedule.halo_bytes)),
      comm_thread_(group) {}

void HaloExchange::begin_pass(int pass) {
  for (const CheckpointedTensor& checkpoint : schedule_.checkpoints) {
    if (checkpoint.first_pass == pass - 1 && !checkpoint.halos.empty())
      tasks_[checkpoint.node] = comm_thread_.push([this, &checkpoint] { exchange(checkpoint); });
  }
  for (const CheckpointedTensor& checkpoint : schedule_.checkpoints) {
    if (checkpoint.last_pass == pass - 1) comm_thread_.wait_for(tasks_[checkpoint.node]);
  }
}

void HaloExchange::wait_for(const Pass& pass) {
  for (const Task& task : pass.tasks) comm_thread_.wait_for(tasks_[task.node]);
}

// Each neighbour gets its part at once, even one that shares only a corner.
void HaloExchange::exchange(const CheckpointedTensor& checkpoint) {
  const TraceSpan span = job_.span(Stage::layers, "halos");
  const View tensor = tensors_.view_of(checkpoint.node);
  std::byte* unused = buffer_.data();
  const auto room_for = [&](const Box& box, int peer,
                            std::vector<ProcessGroup::PeerBuffer>& buffers) {
    const View view = View::dense(unused, tensor.dtype, tensor.channels, box, tensor.batch);
    unused +=
        buffers.emplace_back(peer, bytes_at(unused, view.batch * view.batch_stride)).bytes.size();
    return view;
  };
  std::vector<ProcessGroup::PeerBuffer> sent;
  std::vector<ProcessGroup::PeerBuffer> received;
  std::vector<View> arrivals;
  for (const Halo& halo : checkpoint.halos) {
    if (!halo.sent.empty()) device_.copy_sync(tensor, room_for(halo.sent, halo.peer, sent));
    if (!halo.received.empty()) arrivals.push_back(room_for(halo.received, halo.peer, received));
  }
  group_.exchange(sent, received, Tag::halo);
  for (const View& pixels : arrivals) device_.copy_sync(pixels, tensor);
}

}  // namespace tilewise
