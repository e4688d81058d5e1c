#pragma once

#include "cluster/exchange.hpp"

namespace tilewise {

/// The exchange must outlive it. The communicator stays until MPI ends.
std::unique_ptr<Group> make_mpi_group(Exchange& exchange, MPI_Comm communicator);

}  // namespace tilewise
