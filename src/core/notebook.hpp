#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace tilewise {

/// Where a run that can be resumed keeps what it has learnt of a whole image.
class Notebook {
 public:
  virtual ~Notebook() = default;

  virtual std::optional<std::string> find(const std::string& key) const = 0;
  /// Only once the budget is settled.
  virtual void write(const std::string& key, std::string_view bytes) = 0;
};

/// One stage's place in a notebook, or in none.
class Notes {
 public:
  Notes() = default;
  Notes(Notebook* book, std::string key) : book_(book), key_(std::move(key)) {}

  /// For one of several things that the stage keeps.
  Notes part(std::int64_t number) const { return {book_, key_ + "." + std::to_string(number)}; }
  /// For one of the stages behind it.
  Notes child(std::int64_t number) const { return {book_, key_ + "/" + std::to_string(number)}; }

  /// What an earlier run wrote here.
  template <class T>
  std::optional<std::vector<T>> read() const {
    const std::optional<std::string> bytes = book_ != nullptr ? book_->find(key_) : std::nullopt;
    if (!bytes) return std::nullopt;
    std::vector<T> values(bytes->size() / sizeof(T));
    std::copy_n(bytes->data(), values.size() * sizeof(T), reinterpret_cast<char*>(values.data()));
    return values;
  }

  template <class T>
  void write(const std::vector<T>& values) const {
    static_assert(std::is_trivially_copyable_v<T>);
    if (book_ == nullptr) return;
    book_->write(key_, {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(T)});
  }

 private:
  Notebook* book_ = nullptr;
  std::string key_;
};

}  // namespace tilewise
