#pragma once

#include "cluster/mpi_runtime.hpp"

namespace tilewise {

/// The runtime must outlive the group. The communicator stays until MPI ends.
std::unique_ptr<ProcessGroup> make_mpi_group(MpiRuntime& runtime, MPI_Comm communicator);

}  // namespace tilewise
