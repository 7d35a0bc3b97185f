// Says which rank died. A process that is killed cannot, and the launcher names only its process id
// before it ends the others.
#ifndef PLUGINS_MPI_TRANSPORT_WITNESS_H_
#define PLUGINS_MPI_TRANSPORT_WITNESS_H_

namespace geartrain::mpi {

// Starts a shell that prints a line if this process ends before DismissWitness or exit(). The
// launcher kills a rank's witness with it, so only that of the first to die speaks. If there is no
// shell, nothing happens.
void CallWitness(int rank);
void DismissWitness();

}  // namespace geartrain::mpi

#endif  // PLUGINS_MPI_TRANSPORT_WITNESS_H_
