#include "core/library.hpp"

#include <dlfcn.h>

#include "core/fail.hpp"

namespace tilewise {

Library::Library(const std::filesystem::path& path) : name_(path.filename()) {
  // Sanitizers make the call from their own library, which does not have our search path.
  for (const std::string& place : {"tilewise-" + name_, name_, path.string()}) {
    if (handle_ == nullptr) handle_ = dlopen(place.c_str(), RTLD_LAZY | RTLD_LOCAL);
  }
  if (handle_ == nullptr)
    fail(Fault::system, "this needs {}, which cannot be loaded; install it", name_);
}

Library::Symbol Library::operator[](const char* symbol) const {
  void* address = dlsym(handle_, symbol);
  if (address == nullptr) fail(Fault::system, "{} lacks {}; install a newer one", name_, symbol);
  return {address};
}

}  // namespace tilewise
