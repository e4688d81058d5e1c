#pragma once

#include "base/error.hpp"
#include "platform/shared_library.hpp"

namespace tilewise::cuda {

/// A function of one of NVIDIA's libraries, which return 0 or a status. Calling it checks that.
template <class Signature>
class Function;

template <class Status, class... Arguments>
class Function<Status(Arguments...)> {
 public:
  Function(const SharedLibrary& library, const char* name)
      : unchecked(library[name]), name_(name) {}

  void operator()(Arguments... arguments) const { check(unchecked(arguments...)); }
  /// Throws unless the status is 0. Each library overloads `describe` for its status type.
  void check(Status status) const {
    if (status != Status{})
      throw SystemError(option("device", "cuda"), "{} failed: {}", name_, describe(status));
  }

  Status (*unchecked)(Arguments...);

 private:
  const char* name_;
};

/// Fails with this advice if the library is missing.
inline SharedLibrary load_library(const char* path, const Message& advice) {
  try {
    return SharedLibrary(path);
  } catch (const Error&) {
    throw SystemError(option("device", "cuda"), "{} cannot be loaded",
                      std::filesystem::path(path).filename().string())
        .with_hint("{}", advice);
  }
}

}  // namespace tilewise::cuda

// Declares a member of a table that has a `library`. Headers define many names as macros for their
// versions, such as cuMemAlloc_v2, so the symbol is quoted only once that has been expanded.
#define TILEWISE_QUOTED(name) #name
// NOLINTBEGIN(bugprone-macro-parentheses): the argument is the name that is declared.
#define TILEWISE_FUNCTION(name) \
  ::tilewise::cuda::Function<decltype(::name)> name { library, TILEWISE_QUOTED(name) }
// NOLINTEND(bugprone-macro-parentheses)
