#include "io/formats/hdf5/api.hpp"

#include <pthread.h>

#include "base/error.hpp"

namespace tilewise::hdf5 {
namespace {

// The values of H5F_ACC_RDONLY and so on. Those macros call into the library, which is not linked.
constexpr unsigned kReadOnly = 0;
constexpr unsigned kReadWrite = 1;
constexpr unsigned kTruncate = 2;

// A recursive mutex records its owner's thread id, which differs in a forked child, so the child
// gets a new mutex.
std::recursive_mutex& library_mutex() {
  static std::recursive_mutex* mutex = [] {
    pthread_atfork([] { library_mutex().lock(); }, [] { library_mutex().unlock(); },
                   [] { new (&library_mutex()) std::recursive_mutex; });
    return new std::recursive_mutex;
  }();
  return *mutex;
}

const Api& loaded() {
  static const Api api = [] {
    Api fresh;
    fresh.dont_atexit();  // At exit it would try again to close a file that it could not write.
    if (fresh.open() < 0) throw std::bad_alloc();  // It only allocates its tables.
    return fresh;
  }();
  return api;
}

// Returns the error stack's first entry, where the last call's failure began. The entry is zero if
// the stack is empty, and its text lasts until the next call.
H5E_error2_t root_cause(const Api& api) {
  H5E_error2_t cause{};
  const auto keep = [](unsigned, const H5E_error2_t* entry, void* kept) {
    *static_cast<H5E_error2_t*>(kept) = *entry;
    return 0;
  };
  api.Ewalk2(H5E_DEFAULT, H5E_WALK_DOWNWARD, keep, &cause);
  return cause;
}

}  // namespace

LibraryLock::LibraryLock() : lock_(library_mutex()), api_(loaded()) {
  api_.Eget_auto2(H5E_DEFAULT, &printer_, &printer_data_);
  api_.Eset_auto2(H5E_DEFAULT, nullptr, nullptr);
}

LibraryLock::~LibraryLock() { api_.Eset_auto2(H5E_DEFAULT, printer_, printer_data_); }

void LibraryLock::check_memory(bool has_failed) const {
  const H5E_error2_t cause = root_cause(api_);
  // A failure leaves the stack empty only if there was no memory for its entry either.
  if (cause.desc == nullptr
          ? has_failed
          : cause.min_num == *api_.no_space || cause.min_num == *api_.cannot_allocate)
    throw std::bad_alloc();
}

void LibraryLock::fail() const {
  check_memory(true);
  std::string words = root_cause(api_).desc;
  std::ranges::replace(words, '\n', ' ');
  throw InputError("{}", words);
}

Id::~Id() {
  if (id_ >= 0) LibraryLock()->Idec_ref(id_);
}

Id open_file(const LibraryLock& h5, const std::string& path, Mode mode) {
  const Id access(h5, h5->Pcreate(*h5->file_access));
  h5.check(h5->Pset_file_locking(access, false, true));
  if (mode == Mode::create) return {h5, h5->Fcreate(path.c_str(), kTruncate, H5P_DEFAULT, access)};
  return {h5, h5->Fopen(path.c_str(), mode == Mode::read ? kReadOnly : kReadWrite, access)};
}

bool has_link(const LibraryLock& h5, hid_t file, const std::string& name) {
  // The library loses an identifier, with no error, if its hash table cannot be allocated.
  if (h5->Iis_valid(file) <= 0) throw std::bad_alloc();
  for (size_t end = 0; end != std::string::npos;) {
    end = name.find('/', end + 1);
    if (h5.tolerate(h5->Lexists(file, name.substr(0, end).c_str(), H5P_DEFAULT)) <= 0) return false;
  }
  return true;
}

std::optional<Id> find_object(const LibraryLock& h5, hid_t file, const std::string& name) {
  if (!has_link(h5, file, name)) return std::nullopt;
  const hid_t object = h5.tolerate(h5->Oopen(file, name.c_str(), H5P_DEFAULT));
  return object >= 0 ? std::optional(Id(h5, object)) : std::nullopt;
}

std::optional<Id> find_dataset(const LibraryLock& h5, hid_t file, const std::string& name) {
  std::optional<Id> found = find_object(h5, file, name);
  return found && h5->Iget_type(*found) == H5I_DATASET ? std::move(found) : std::nullopt;
}

}  // namespace tilewise::hdf5
