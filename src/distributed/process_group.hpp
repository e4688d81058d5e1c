#pragma once

#include <chrono>
#include <memory>
#include <optional>
#include <span>

#include "base/box.hpp"
#include "base/serialize.hpp"

namespace tilewise {

/// The MPI tag of each kind of point-to-point message.
enum class Tag {
  pixels,
  halo,
  gradient,
  all_reduce,
  tile_request,
  tile,
  work_item_request,  ///< Asks rank 0 for a file of `tilewise batch`, or reports on one.
  work_item,          ///< The index of the file to process next.
  echo,               ///< Its bytes mean nothing. It opens a connection, or times one.
  failure
};

/// Processes that work together, each known by its rank, as in an MPI communicator. One process is
/// a group of one.
///
/// Calls block until they are done, and throw if the run is interrupted. All ranks must make the
/// collective calls in the same order, so only one thread at a time may. Any thread may make
/// point-to-point calls.
class ProcessGroup {
 public:
  static ProcessGroup& self();
  /// Returns the memory that a rank needs for communication in a group of this size.
  static Index overhead_bytes(int ranks);

  virtual ~ProcessGroup() = default;

  virtual int rank() const = 0;
  virtual int size() const = 0;
  bool is_root() const { return rank() == 0; }
  /// Returns the time that communication calls have taken so far.
  virtual double seconds_waited() const = 0;

  // Collective calls.

  /// Returns the group of the ranks that give this colour, in their order, as MPI_Comm_split does.
  /// No other thread may be in a call of any group.
  virtual std::unique_ptr<ProcessGroup> split(int colour) = 0;
  /// Sums the values over the ranks. The result is bit-identical on all ranks.
  virtual void all_reduce(std::span<float> values) = 0;
  virtual void all_reduce(std::span<double> values) = 0;
  /// Copies the root's bytes to all ranks.
  virtual void broadcast(std::span<std::byte> bytes) = 0;
  /// Gives each rank the bytes of all ranks.
  virtual std::vector<std::string> all_gather(std::string_view bytes) = 0;
  void barrier();

  // Point-to-point calls. Messages from one rank with one tag arrive in order.

  struct PeerBuffer {
    int peer = 0;
    std::span<std::byte> bytes;
  };
  /// Returns once the peers have begun to receive what is sent, so messages never pile up.
  virtual void exchange(std::span<const PeerBuffer> sent, std::span<const PeerBuffer> received,
                        Tag tag) = 0;
  void send(int peer, std::string bytes, Tag tag);

  struct Message {
    int peer = 0;
    std::string bytes;
  };
  /// Returns a message from any rank, if one has arrived.
  virtual std::optional<Message> poll(Tag tag) = 0;
  Message receive(Tag tag);

  /// Makes all calls of all the process's groups throw, so that its threads end after a failure.
  virtual void abort() = 0;
};

/// The delay in a polling loop: it spins at first, and then sleeps to leave the core to others.
class Backoff {
 public:
  void wait() const;

 private:
  std::chrono::steady_clock::time_point began_ = std::chrono::steady_clock::now();
};

/// Returns the root's value on all ranks.
template <class T>
T broadcast_value(ProcessGroup& group, const T& value) {
  std::string bytes = serialize(value);
  size_t size = bytes.size();
  group.broadcast(std::as_writable_bytes(std::span(&size, 1)));
  bytes.resize(size);
  group.broadcast(std::as_writable_bytes(std::span(bytes)));
  return Deserializer(bytes).take<T>();
}

/// Returns the values of all ranks on all ranks.
template <class T>
std::vector<T> all_gather_values(ProcessGroup& group, const T& value) {
  std::vector<T> values;
  for (const std::string& bytes : group.all_gather(serialize(value)))
    values.push_back(Deserializer(bytes).take<T>());
  return values;
}

}  // namespace tilewise
