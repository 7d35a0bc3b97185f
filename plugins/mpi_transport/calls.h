// The MPI calls that make up one collective or transfer.

#ifndef GEARTRAIN_PLUGINS_MPI_TRANSPORT_CALLS_H_
#define GEARTRAIN_PLUGINS_MPI_TRANSPORT_CALLS_H_

#include <vector>

#include "library.h"
#include "roll_call.h"

namespace geartrain::mpi {

struct Collective {
  gt_collective kind = 0;
  gt_dtype dtype = 0;
  const void* operand = nullptr;
  void* result = nullptr;
  size_t count = 0;
};

// These add what they have started to `handles`, and give MPI's code. MPI counts in an int, so
// what is larger goes in parts.
int StartCollective(const Library& mpi, const Channel& channel, const Collective& collective,
                    std::vector<MPI_Request>& handles);
int StartMessage(const Library& mpi, const Channel& channel, const gt_message& message,
                 std::vector<MPI_Request>& handles);

}  // namespace geartrain::mpi

#endif  // GEARTRAIN_PLUGINS_MPI_TRANSPORT_CALLS_H_
