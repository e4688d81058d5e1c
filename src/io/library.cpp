#include "io/library.hpp"

#include <dlfcn.h>

#include "core/fail.hpp"

namespace tilewise {

Library::Library(const std::string& name)
    : name_(name), handle_(dlopen(("tilewise-" + name).c_str(), RTLD_LAZY | RTLD_LOCAL)) {
  // Sanitizers make the call from their own library, which does not have our search path.
  for (const std::string& place : {name, text("{}/{}", TILEWISE_LIBRARY_FOLDER, name)}) {
    if (handle_ == nullptr) handle_ = dlopen(place.c_str(), RTLD_LAZY | RTLD_LOCAL);
  }
  if (handle_ == nullptr)
    fail(Fault::system, "this format needs {}, which cannot be loaded; install it", name);
}

Library::Symbol Library::operator[](const char* symbol) const {
  void* address = dlsym(handle_, symbol);
  if (address == nullptr) fail(Fault::system, "{} lacks {}; install a newer one", name_, symbol);
  return {address};
}

}  // namespace tilewise
