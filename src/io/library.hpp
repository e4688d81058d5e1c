#pragma once

#include <string>

namespace tilewise {

/// A shared library that is loaded only when a file needs it, and then stays.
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

  /// A private copy, which a Python package has, goes before one of this name.
  explicit Library(const std::string& name);

  Symbol operator[](const char* symbol) const;

 private:
  std::string name_;
  void* handle_;
};

}  // namespace tilewise
