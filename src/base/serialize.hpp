#pragma once

#include <string>
#include <string_view>
#include <tuple>
#include <vector>

#include "base/error.hpp"

// Serializes values for other MPI ranks of the same program. A value is trivially copyable, or a
// container, pair or tuple of values.

namespace tilewise {

template <class T>
void serialize_into(std::string& bytes, const T& value) {
  if constexpr (requires { value.get_allocator(); }) {
    serialize_into(bytes, value.size());
    for (const auto& element : value) serialize_into(bytes, element);
  } else if constexpr (requires { std::tuple_size<T>::value; }) {
    std::apply([&](const auto&... parts) { (serialize_into(bytes, parts), ...); }, value);
  } else {
    static_assert(std::is_trivially_copyable_v<T>);
    bytes.append(reinterpret_cast<const char*>(&value), sizeof value);
  }
}

template <class... Values>
std::string serialize(const Values&... values) {
  std::string bytes;
  (serialize_into(bytes, values), ...);
  return bytes;
}

class Deserializer {
 public:
  explicit Deserializer(std::string_view bytes) : rest_(bytes) {}

  template <class T>
  T take() {
    T value{};
    if constexpr (requires { typename T::mapped_type; }) {
      for (auto count = take<size_t>(); count > 0; --count)
        value.insert(take<std::pair<typename T::key_type, typename T::mapped_type>>());
    } else if constexpr (requires { value.get_allocator(); }) {
      value.resize(take<size_t>());
      for (auto& element : value) element = take<typename T::value_type>();
    } else if constexpr (requires { std::tuple_size<T>::value; }) {
      std::apply([&]<class... Parts>(Parts&... parts) { ((parts = take<Parts>()), ...); }, value);
    } else {
      ensure(rest_.size() >= sizeof value, "all ranks run the same program");
      rest_.copy(reinterpret_cast<char*>(&value), sizeof value);
      rest_.remove_prefix(sizeof value);
    }
    return value;
  }

  std::string_view rest() const { return rest_; }

 private:
  std::string_view rest_;
};

}  // namespace tilewise
