#pragma once

#include <cstdint>
#include <filesystem>
#include <string>

namespace tilewise {

/// A shared library that is loaded only when a file or a model needs it, and then stays.
class Library {
 public:
  /// Becomes a pointer of any type.
  struct Symbol {
    void* address;
    template <class T>
    operator T*() const {
      return reinterpret_cast<T*>(address);
    }
  };

  /// A private copy, which a Python package has, goes first, and then any of this name.
  /// `resident` is what it will take of the process's memory, if no stage of a job reserves that.
  explicit Library(const std::filesystem::path& path, std::int64_t resident = 0);

  /// The sum of those, for the libraries that are loaded.
  static std::int64_t resident_bytes();

  Symbol operator[](const char* symbol) const;

 private:
  std::string name_;
  void* handle_ = nullptr;
};

}  // namespace tilewise
