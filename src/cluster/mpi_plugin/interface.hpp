#pragma once

#include <cstdint>

// The C interface between tilewise and its MPI plug-in. MPI libraries differ in their types and
// constants, so none of those appears here.

/// The plug-in exports one of these as `tilewise_mpi_v1`. Change that name with any change here.
///
/// Each function does what the MPI function of its name does, and returns MPI's error code, which
/// is 0 for success. Counts are in bytes, except in `iallreduce`.
struct TilewiseMpi {
  /// Holds an MPI_Comm or an MPI_Request.
  using Handle = std::uint64_t;

  bool is_open_mpi;

  /// Asks for MPI_THREAD_SERIALIZED, and sets MPI_ERRORS_RETURN.
  int (*init)(Handle* world, bool* has_threads);
  int (*finalize)();
  int (*abort)(int status);
  /// The text is valid until the next call.
  const char* (*error_string)(int code);
  int (*comm_rank)(Handle comm, int* rank);
  int (*comm_size)(Handle comm, int* size);
  int (*comm_split)(Handle comm, int colour, Handle* part);

  /// Sums floats or doubles in place.
  int (*iallreduce)(void* values, int count, bool are_doubles, Handle comm, Handle* request);
  int (*iallgather)(const void* own, int count, void* all, Handle comm, Handle* request);
  int (*iallgatherv)(const void* own, int count, void* all, const int* counts, const int* offsets,
                     Handle comm, Handle* request);
  /// The root is rank 0.
  int (*ibcast)(void* data, int count, Handle comm, Handle* request);

  int (*isend)(const void* data, int count, int peer, int tag, Handle comm, Handle* request);
  int (*issend)(const void* data, int count, int peer, int tag, Handle comm, Handle* request);
  /// A negative `peer` stands for MPI_ANY_SOURCE.
  int (*irecv)(void* data, int count, int peer, int tag, Handle comm, Handle* request);
  /// Looks for a message from any peer. Leaves `peer` and `count` as they are if there is none.
  int (*iprobe)(int tag, Handle comm, int* peer, int* count);
  int (*test)(Handle* request, int* is_done);
};
