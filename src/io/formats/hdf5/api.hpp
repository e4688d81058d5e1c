#pragma once

#include <hdf5.h>

#include <mutex>
#include <optional>
#include <utility>

#include "base/dtype.hpp"
#include "base/text.hpp"
#include "memory/budget.hpp"
#include "platform/shared_library.hpp"

namespace tilewise::hdf5 {

/// The memory of the HDF5 library's code and of its metadata cache.
inline constexpr Index kLibraryBytes = 16 * kMiB;

/// The HDF5 library's functions and constants, loaded at run time. Their names omit "H5".
struct Api {
  SharedLibrary library{TILEWISE_HDF5_LIBRARY};
  decltype(&H5open) open = library["H5open"];
  decltype(&H5dont_atexit) dont_atexit = library["H5dont_atexit"];
  decltype(&H5free_memory) free_memory = library["H5free_memory"];
  decltype(&H5Eget_auto2) Eget_auto2 = library["H5Eget_auto2"];
  decltype(&H5Eset_auto2) Eset_auto2 = library["H5Eset_auto2"];
  decltype(&H5Ewalk2) Ewalk2 = library["H5Ewalk2"];
  decltype(&H5Idec_ref) Idec_ref = library["H5Idec_ref"];
  decltype(&H5Iis_valid) Iis_valid = library["H5Iis_valid"];
  decltype(&H5Iget_type) Iget_type = library["H5Iget_type"];
  decltype(&H5Iget_name) Iget_name = library["H5Iget_name"];
  decltype(&H5Rdereference2) Rdereference2 = library["H5Rdereference2"];
  decltype(&H5Fopen) Fopen = library["H5Fopen"];
  decltype(&H5Fcreate) Fcreate = library["H5Fcreate"];
  decltype(&H5Fflush) Fflush = library["H5Fflush"];
  decltype(&H5Fget_name) Fget_name = library["H5Fget_name"];
  decltype(&H5Oopen) Oopen = library["H5Oopen"];
  decltype(&H5Oget_info3) Oget_info3 = library["H5Oget_info3"];
  decltype(&H5Lexists) Lexists = library["H5Lexists"];
  decltype(&H5Ldelete) Ldelete = library["H5Ldelete"];
  decltype(&H5Lvisit2) Lvisit2 = library["H5Lvisit2"];
  decltype(&H5Pcreate) Pcreate = library["H5Pcreate"];
  decltype(&H5Pset_file_locking) Pset_file_locking = library["H5Pset_file_locking"];
  decltype(&H5Pset_create_intermediate_group) Pset_create_intermediate_group =
      library["H5Pset_create_intermediate_group"];
  decltype(&H5Pset_char_encoding) Pset_char_encoding = library["H5Pset_char_encoding"];
  decltype(&H5Pset_chunk) Pset_chunk = library["H5Pset_chunk"];
  decltype(&H5Pset_shuffle) Pset_shuffle = library["H5Pset_shuffle"];
  decltype(&H5Pset_deflate) Pset_deflate = library["H5Pset_deflate"];
  decltype(&H5Pset_fletcher32) Pset_fletcher32 = library["H5Pset_fletcher32"];
  decltype(&H5Pget_layout) Pget_layout = library["H5Pget_layout"];
  decltype(&H5Pget_chunk) Pget_chunk = library["H5Pget_chunk"];
  decltype(&H5Pget_nfilters) Pget_nfilters = library["H5Pget_nfilters"];
  decltype(&H5Pget_filter2) Pget_filter2 = library["H5Pget_filter2"];
  decltype(&H5Pget_fill_value) Pget_fill_value = library["H5Pget_fill_value"];
  decltype(&H5Pget_external_count) Pget_external_count = library["H5Pget_external_count"];
  decltype(&H5Pget_virtual_count) Pget_virtual_count = library["H5Pget_virtual_count"];
  decltype(&H5Pget_virtual_filename) Pget_virtual_filename = library["H5Pget_virtual_filename"];
  decltype(&H5Pget_virtual_dsetname) Pget_virtual_dsetname = library["H5Pget_virtual_dsetname"];
  decltype(&H5Zfilter_avail) Zfilter_avail = library["H5Zfilter_avail"];
  decltype(&H5Dcreate2) Dcreate2 = library["H5Dcreate2"];
  decltype(&H5Dget_space) Dget_space = library["H5Dget_space"];
  decltype(&H5Dget_type) Dget_type = library["H5Dget_type"];
  decltype(&H5Dget_create_plist) Dget_create_plist = library["H5Dget_create_plist"];
  decltype(&H5Dget_offset) Dget_offset = library["H5Dget_offset"];
  decltype(&H5Dchunk_iter) Dchunk_iter = library["H5Dchunk_iter"];
  decltype(&H5Dget_chunk_index_type) Dget_chunk_index_type = library["H5Dget_chunk_index_type"];
  decltype(&H5Dget_storage_size) Dget_storage_size = library["H5Dget_storage_size"];
  decltype(&H5Dread) Dread = library["H5Dread"];
  decltype(&H5Dwrite_chunk) Dwrite_chunk = library["H5Dwrite_chunk"];
  decltype(&H5Screate_simple) Screate_simple = library["H5Screate_simple"];
  decltype(&H5Sget_simple_extent_ndims) Sget_simple_extent_ndims =
      library["H5Sget_simple_extent_ndims"];
  decltype(&H5Sget_simple_extent_dims) Sget_simple_extent_dims =
      library["H5Sget_simple_extent_dims"];
  decltype(&H5Sget_simple_extent_npoints) Sget_simple_extent_npoints =
      library["H5Sget_simple_extent_npoints"];
  decltype(&H5Sselect_hyperslab) Sselect_hyperslab = library["H5Sselect_hyperslab"];
  decltype(&H5Tcopy) Tcopy = library["H5Tcopy"];
  decltype(&H5Tset_size) Tset_size = library["H5Tset_size"];
  decltype(&H5Tget_class) Tget_class = library["H5Tget_class"];
  decltype(&H5Tget_size) Tget_size = library["H5Tget_size"];
  decltype(&H5Tget_sign) Tget_sign = library["H5Tget_sign"];
  decltype(&H5Tget_order) Tget_order = library["H5Tget_order"];
  decltype(&H5Tget_precision) Tget_precision = library["H5Tget_precision"];
  decltype(&H5Tget_ebias) Tget_ebias = library["H5Tget_ebias"];
  decltype(&H5Tget_super) Tget_super = library["H5Tget_super"];
  decltype(&H5Tget_native_type) Tget_native_type = library["H5Tget_native_type"];
  decltype(&H5Tis_variable_str) Tis_variable_str = library["H5Tis_variable_str"];
  decltype(&H5Aexists) Aexists = library["H5Aexists"];
  decltype(&H5Aopen) Aopen = library["H5Aopen"];
  decltype(&H5Aget_type) Aget_type = library["H5Aget_type"];
  decltype(&H5Aget_space) Aget_space = library["H5Aget_space"];
  decltype(&H5Aread) Aread = library["H5Aread"];
  decltype(&H5Acreate2) Acreate2 = library["H5Acreate2"];
  decltype(&H5Awrite) Awrite = library["H5Awrite"];

  const hid_t* no_space = library["H5E_NOSPACE_g"];
  const hid_t* cannot_allocate = library["H5E_CANTALLOC_g"];
  const hid_t* file_access = library["H5P_CLS_FILE_ACCESS_ID_g"];
  const hid_t* link_creation = library["H5P_CLS_LINK_CREATE_ID_g"];
  const hid_t* dataset_creation = library["H5P_CLS_DATASET_CREATE_ID_g"];
  const hid_t* characters = library["H5T_C_S1_g"];
  const hid_t* float64 = library["H5T_IEEE_F64LE_g"];

  /// Returns the library's little-endian type for a pixel type, such as H5T_STD_U8LE.
  hid_t type_for(DType dtype) const {
    const char* family = is_float(dtype) ? "IEEE_F" : kind_of(dtype) == 'u' ? "STD_U" : "STD_I";
    const hid_t* type = library[text("H5T_{}{}LE_g", family, 8 * size_of(dtype)).c_str()];
    return *type;
  }
};

/// Holds the HDF5 library's global lock, and silences its error printing. Locks may nest, and a
/// fork waits for them.
class LibraryLock {
 public:
  LibraryLock();
  LibraryLock(const LibraryLock&) = delete;
  ~LibraryLock();

  const Api* operator->() const { return &api_; }

  /// Throws ErrorKind::input with the library's message if the result is negative.
  template <class T>
  T check(T result) const {
    if (result < 0) fail();
    return result;
  }

  /// For a call whose failure means only that something is absent. Throws std::bad_alloc if the
  /// call failed for lack of memory instead.
  template <class T>
  T tolerate(T result) const {
    if (result < 0) check_memory(true);
    return result;
  }

  /// Throws std::bad_alloc if the error stack blames the last call's failure on an allocation.
  /// `has_failed` is false for a call whose result does not tell.
  void check_memory(bool has_failed) const;

 private:
  [[noreturn]] void fail() const;

  std::unique_lock<std::recursive_mutex> lock_;
  const Api& api_;
  H5E_auto2_t printer_ = nullptr;
  void* printer_data_ = nullptr;
};

/// Owns an HDF5 identifier of any type, and closes it.
class Id {
 public:
  Id() = default;
  /// Fails if `id` is negative.
  Id(const LibraryLock& h5, hid_t id) : id_(h5.check(id)) {}
  Id(Id&& other) noexcept : id_(std::exchange(other.id_, H5I_INVALID_HID)) {}
  Id& operator=(Id&& other) noexcept {
    std::swap(id_, other.id_);
    return *this;
  }
  ~Id();

  operator hid_t() const { return id_; }
  /// Closes it now, and reports a failure. Use it for a file that was written.
  void close(const LibraryLock& h5) { h5.check(h5->Idec_ref(std::exchange(id_, H5I_INVALID_HID))); }

 private:
  hid_t id_ = H5I_INVALID_HID;
};

enum class Mode { read, change, create };

/// Opens the file with HDF5's file locking turned off.
Id open_file(const LibraryLock& h5, const std::string& path, Mode mode);
/// Whether the path's last link exists. The link may be dangling.
bool has_link(const LibraryLock& h5, hid_t file, const std::string& name);
/// Calls one of the library's functions that copy a name, first for the length and then for the
/// text.
template <class Get, class... Arguments>
std::string get_name(const LibraryLock& h5, Get get, const Arguments&... arguments) {
  std::string name(h5.check(get(arguments..., nullptr, 0)), '\0');
  h5.check(get(arguments..., name.data(), name.size() + 1));
  return name;
}
/// Returns nothing if no object has this name.
std::optional<Id> find_object(const LibraryLock& h5, hid_t file, const std::string& name);
/// Returns nothing unless the name is that of a dataset.
std::optional<Id> find_dataset(const LibraryLock& h5, hid_t file, const std::string& name);

}  // namespace tilewise::hdf5
