#pragma once

#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "base/box.hpp"

namespace tilewise {

/// The floats of a model's tensor, or none. They may be read or computed only at their first use,
/// so that a network is planned, and its `Budget` divided, before they take any memory. Copies
/// share the values, and threads may use them at once.
class Weights {
 public:
  using Make = std::function<std::vector<float>()>;
  using Consumer = std::function<void(std::span<const float>)>;
  /// Gives all the values in order, a few at a time.
  using Scan = std::function<void(const Consumer&)>;

  Weights() = default;
  Weights(std::vector<float> values);
  /// The function is called at the first use, and again only if it has thrown.
  static Weights computed(Index size, Make make);
  static Weights streamed(Index size, Scan scan);

  explicit operator bool() const { return state_ != nullptr; }
  /// Compares identity, not values.
  bool operator==(const Weights&) const = default;
  /// Returns a key that is equal for all copies.
  std::shared_ptr<const void> identity() const { return state_; }

  Index size() const;
  Index bytes() const { return size() * Index{sizeof(float)}; }
  bool is_loaded() const;

  // These three load the values, which then stay in memory.
  void load() const;
  const std::vector<float>& operator*() const;
  const std::vector<float>* operator->() const { return &**this; }
  /// For training. All copies see the changes.
  std::span<float> writable() const;

  /// Visits the values, and does not keep those that are streamed.
  void scan(const Consumer& take) const;
  /// Returns a deep copy, which is loaded only if the original is.
  Weights clone() const;

 private:
  struct Source;
  struct State;
  Weights(Index size, std::shared_ptr<const Source> source);

  std::shared_ptr<State> state_;
};

}  // namespace tilewise
