#pragma once

#include <chrono>
#include <memory>
#include <optional>
#include <span>

#include "core/box.hpp"
#include "core/packing.hpp"

namespace tilewise {

/// Keeps each kind of message apart from the others.
enum class Tag {
  pixels,
  halo,
  gradient,
  sum,
  tile_request,
  tile,
  errand_request,
  errand,
  echo,
  failure
};

/// Processes that work together, each known by its rank. One process is a group of one.
///
/// Calls are done when they return, and throw if the run is interrupted. All ranks must make the
/// collective ones in the same order, so only one thread at a time may. Any thread may make the
/// others.
class Group {
 public:
  static Group& alone();
  /// The memory that it takes to be one of so many ranks.
  static Index bytes_among(int ranks);

  virtual ~Group() = default;

  virtual int rank() const = 0;
  virtual int size() const = 0;
  bool is_root() const { return rank() == 0; }
  /// What calls have spent so far.
  virtual double seconds_waited() const = 0;

  // Collective.

  /// The ranks that give this colour, in their order. Its calls are apart from this group's. No
  /// other thread may be in a call of any group.
  virtual std::unique_ptr<Group> split(int colour) = 0;
  /// Each rank ends with the same bits.
  virtual void sum(std::span<float> values) = 0;
  virtual void sum(std::span<double> values) = 0;
  /// From the root.
  virtual void broadcast(std::span<std::byte> bytes) = 0;
  /// Gives each rank those of all.
  virtual std::vector<std::string> gather(std::string_view bytes) = 0;
  void meet();

  // Between two different ranks. Of one rank's messages with one tag, none overtakes another.

  struct Parcel {
    int peer = 0;
    std::span<std::byte> bytes;
  };
  /// Returns once the peers have begun to take what is sent, so nothing piles up.
  virtual void exchange(std::span<const Parcel> sent, std::span<const Parcel> received,
                        Tag tag) = 0;
  void send(int peer, std::string bytes, Tag tag);

  struct Letter {
    int peer = 0;
    std::string bytes;
  };
  /// A message from any rank, if one is there.
  virtual std::optional<Letter> poll(Tag tag) = 0;
  Letter receive(Tag tag);

  /// Makes all calls of all the process's groups throw, so that its threads end after a failure.
  virtual void abandon() = 0;
};

/// Paces the looks of a thread that waits: keen at first, and then leaving the core to others.
class Patience {
 public:
  void wait() const;

 private:
  std::chrono::steady_clock::time_point began_ = std::chrono::steady_clock::now();
};

/// The root's value, on all ranks.
template <class T>
T from_root(Group& group, const T& value) {
  std::string bytes = packed(value);
  size_t size = bytes.size();
  group.broadcast(std::as_writable_bytes(std::span(&size, 1)));
  bytes.resize(size);
  group.broadcast(std::as_writable_bytes(std::span(bytes)));
  return Unpacker(bytes).take<T>();
}

/// The values of all ranks, on all ranks.
template <class T>
std::vector<T> from_all(Group& group, const T& value) {
  std::vector<T> values;
  for (const std::string& bytes : group.gather(packed(value)))
    values.push_back(Unpacker(bytes).take<T>());
  return values;
}

}  // namespace tilewise
