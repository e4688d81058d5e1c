#pragma once

#define OMPI_SKIP_MPICXX
#include <mpi.h>

#include "platform/shared_library.hpp"

namespace tilewise {

/// Open MPI, loaded when a launcher has started several ranks.
struct Mpi {
  SharedLibrary library{TILEWISE_MPI_LIBRARY};

  MPI_Comm world = library["ompi_mpi_comm_world"];
  MPI_Datatype bytes = library["ompi_mpi_byte"];
  MPI_Datatype floats = library["ompi_mpi_float"];
  MPI_Datatype doubles = library["ompi_mpi_double"];
  MPI_Op addition = library["ompi_mpi_op_sum"];
  MPI_Errhandler errors_return = library["ompi_mpi_errors_return"];

  decltype(&MPI_Init_thread) init_thread = library["MPI_Init_thread"];
  decltype(&MPI_Finalize) finalize = library["MPI_Finalize"];
  decltype(&MPI_Abort) abort = library["MPI_Abort"];
  decltype(&MPI_Error_string) error_string = library["MPI_Error_string"];
  decltype(&MPI_Comm_set_errhandler) comm_set_errhandler = library["MPI_Comm_set_errhandler"];
  decltype(&MPI_Comm_rank) comm_rank = library["MPI_Comm_rank"];
  decltype(&MPI_Comm_size) comm_size = library["MPI_Comm_size"];
  decltype(&MPI_Comm_split) comm_split = library["MPI_Comm_split"];
  decltype(&MPI_Iallreduce) iallreduce = library["MPI_Iallreduce"];
  decltype(&MPI_Iallgather) iallgather = library["MPI_Iallgather"];
  decltype(&MPI_Iallgatherv) iallgatherv = library["MPI_Iallgatherv"];
  decltype(&MPI_Ibcast) ibcast = library["MPI_Ibcast"];
  decltype(&MPI_Isend) isend = library["MPI_Isend"];
  decltype(&MPI_Issend) issend = library["MPI_Issend"];
  decltype(&MPI_Irecv) irecv = library["MPI_Irecv"];
  decltype(&MPI_Improbe) improbe = library["MPI_Improbe"];
  decltype(&MPI_Mrecv) mrecv = library["MPI_Mrecv"];
  decltype(&MPI_Imrecv) imrecv = library["MPI_Imrecv"];
  decltype(&MPI_Get_count) get_count = library["MPI_Get_count"];
  decltype(&MPI_Testall) testall = library["MPI_Testall"];
};

}  // namespace tilewise
