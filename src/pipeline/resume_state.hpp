#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace tilewise {

/// A key-value store in which a resumable run keeps its whole-image statistics.
class ResumeState {
 public:
  virtual ~ResumeState() = default;

  virtual std::optional<std::string> find(const std::string& key) const = 0;
  /// Stores a value. Call it only after `Budget::resolve`.
  virtual void write(const std::string& key, std::string_view bytes) = 0;
};

/// The key in a ResumeState of one stage of a run, such as a reader or a network. Without a state,
/// it reads and writes nothing.
class ResumeSlot {
 public:
  ResumeSlot() = default;
  ResumeSlot(ResumeState* state, std::string key) : state_(state), key_(std::move(key)) {}

  /// Returns the slot for one of several values that the stage stores.
  ResumeSlot part(std::int64_t number) const {
    return {state_, key_ + "." + std::to_string(number)};
  }
  /// Returns the slot of one of the upstream stages.
  ResumeSlot child(std::int64_t number) const {
    return {state_, key_ + "/" + std::to_string(number)};
  }

  /// Returns what an earlier run wrote here.
  template <class T>
  std::optional<std::vector<T>> read() const {
    const std::optional<std::string> bytes = state_ != nullptr ? state_->find(key_) : std::nullopt;
    if (!bytes) return std::nullopt;
    std::vector<T> values(bytes->size() / sizeof(T));
    std::copy_n(bytes->data(), values.size() * sizeof(T), reinterpret_cast<char*>(values.data()));
    return values;
  }

  template <class T>
  void write(const std::vector<T>& values) const {
    static_assert(std::is_trivially_copyable_v<T>);
    if (state_ == nullptr) return;
    state_->write(key_, {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(T)});
  }

 private:
  ResumeState* state_ = nullptr;
  std::string key_;
};

}  // namespace tilewise
