#pragma once

#include <cstdint>
#include <filesystem>
#include <string>

namespace tilewise {

/// A shared library that is loaded only when a file or a model needs it, and is never unloaded.
class SharedLibrary {
 public:
  /// Converts to a pointer of any type.
  struct Symbol {
    void* address;
    template <class T>
    operator T*() const {
      return reinterpret_cast<T*>(address);
    }
  };

  /// Loads the Python package's private copy if there is one, or else any library of this name.
  /// `resident` is the resident memory that it will add, in bytes, if no Job reserves that in its
  /// Budget.
  explicit SharedLibrary(const std::filesystem::path& path, std::int64_t resident = 0);

  /// Loads exactly this file.
  static SharedLibrary at(const std::filesystem::path& path);

  /// Returns the sum of `resident` over the libraries that are loaded.
  static std::int64_t resident_bytes();

  Symbol operator[](const char* symbol) const;

 private:
  SharedLibrary(std::string name, void* handle) : name_(std::move(name)), handle_(handle) {}

  std::string name_;
  void* handle_ = nullptr;
};

}  // namespace tilewise
