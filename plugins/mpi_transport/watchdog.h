// Says which rank died. A process that is killed cannot, and the launcher names only its process id
// before it ends the others.
#ifndef PLUGINS_MPI_TRANSPORT_WATCHDOG_H_
#define PLUGINS_MPI_TRANSPORT_WATCHDOG_H_

namespace geartrain::mpi {

// Starts a shell that prints a line if this process ends before StopWatchdog or exit(). The
// launcher kills a rank's watchdog with it, so only that of the first to die speaks. If there is no
// shell, nothing happens. srun leaves the other ranks running, so there the shell also cancels the
// job's step.
void StartWatchdog(int rank, int rank_count);
void StopWatchdog();

}  // namespace geartrain::mpi

#endif  // PLUGINS_MPI_TRANSPORT_WATCHDOG_H_
