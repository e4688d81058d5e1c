#include "io/tiff/handle.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <cstring>
#include <utility>

#include "core/budget.hpp"
#include "core/fail.hpp"

namespace tilewise::tiff {
namespace {

// A damaged count must not become a huge allocation.
constexpr Index kLargestAllocation = 512 * kMiB;

}  // namespace

struct Handle::Callbacks {
  static State& of(thandle_t handle) { return *static_cast<State*>(handle); }

  static tmsize_t read(thandle_t handle, void* to, tmsize_t count) {
    State& state = of(handle);
    try {
      const Index got =
          state.file != nullptr ? state.file->read_some(state.position, bytes_at(to, count)) : 0;
      state.position += got;
      return got;
    } catch (const Error& error) {
      state.problem = error.what();
      return -1;
    }
  }

  static tmsize_t write(thandle_t handle, void* from, tmsize_t count) {
    State& state = of(handle);
    if (!state.target.empty()) {
      if (state.captured + count > std::ssize(state.target)) return -1;
      std::memcpy(state.target.data() + state.captured, from, count);
      state.captured += count;
    }
    state.position += count;
    return count;
  }

  static toff_t size(thandle_t handle) {
    const State& state = of(handle);
    return state.file != nullptr ? lseek(state.file->descriptor(), 0, SEEK_END) : state.position;
  }

  static toff_t seek(thandle_t handle, toff_t offset, int origin) {
    State& state = of(handle);
    const toff_t base = origin == SEEK_SET ? 0 : origin == SEEK_CUR ? state.position : size(handle);
    state.position = static_cast<Index>(std::min<toff_t>(base + offset, toff_t{1} << 62));
    return state.position;
  }

  static int map(thandle_t handle, void** base, toff_t* bytes) {
    *bytes = size(handle);
    *base = mmap(nullptr, *bytes, PROT_READ, MAP_PRIVATE, of(handle).file->descriptor(), 0);
    if (*base == MAP_FAILED) return 0;
    of(handle).mapping = bytes_at(*base, static_cast<Index>(*bytes));
    return 1;
  }

  static void unmap(thandle_t /*handle*/, void* base, toff_t bytes) { munmap(base, bytes); }

  static int on_error(TIFF* /*tiff*/, void* handle, const char* /*module*/, const char* format,
                      va_list arguments) {
    std::array<char, 200> message{};
    std::vsnprintf(message.data(), message.size(), format, arguments);
    of(handle).problem = message.data();
    return 1;
  }
};

Handle::Handle(const File* file, const char* mode) : state_(new State{.file = file}) {
  TIFFOpenOptions* options = TIFFOpenOptionsAlloc();
  TIFFOpenOptionsSetMaxSingleMemAlloc(options, kLargestAllocation);
  TIFFOpenOptionsSetErrorHandlerExtR(options, Callbacks::on_error, state_.get());
  TIFFOpenOptionsSetWarningHandlerExtR(
      options, [](TIFF*, void*, const char*, const char*, va_list) { return 1; }, nullptr);
  state_->tiff = TIFFClientOpenExt(
      "TIFF", mode, state_.get(), Callbacks::read, Callbacks::write, Callbacks::seek,
      [](thandle_t) { return 0; }, Callbacks::size, Callbacks::map, Callbacks::unmap, options);
  TIFFOpenOptionsFree(options);
  check(state_->tiff != nullptr);
}

Handle Handle::reading(const File& file, Index offset, bool mapped) {
  // c: leave large strips whole. D: load the tables of offsets only when they are asked for.
  Handle handle(&file, mapped ? "rcD" : "rcDm");
  if (offset != 0) handle.check(TIFFSetSubDirectory(handle.get(), offset) != 0);
  return handle;
}

Handle Handle::writing() { return {nullptr, "wlm"}; }

void Handle::Close::operator()(State* state) const {
  state->target = {};
  if (state->tiff != nullptr) TIFFCleanup(state->tiff);
  delete state;
}

void Handle::check(bool succeeded) const {
  const std::string problem = std::exchange(state_->problem, {});
  if (!succeeded) fail(Fault::input, "{}", problem.empty() ? "it cannot be decoded" : problem);
}

void Handle::drop_pages() const {
  if (!state_->mapping.empty())
    madvise(state_->mapping.data(), state_->mapping.size(), MADV_DONTNEED);
}

void Handle::capture(std::span<std::byte> buffer) const {
  state_->target = buffer;
  state_->captured = 0;
}

}  // namespace tilewise::tiff
