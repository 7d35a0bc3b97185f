// MPI's functions, from a library that is found at run time.
#ifndef PLUGINS_MPI_TRANSPORT_LIBRARY_H_
#define PLUGINS_MPI_TRANSPORT_LIBRARY_H_

#define MPICH_SKIP_MPICXX
#define OMPI_SKIP_MPICXX
#include <mpi.h>

#include "geartrain/sdk/status.h"

namespace geartrain::mpi {

#ifdef OPEN_MPI
inline constexpr bool kBuiltForOpenMpi = true;

// Open MPI's handles are the addresses of its variables, which nothing here links against.
#undef OMPI_PREDEFINED_GLOBAL
#define OMPI_PREDEFINED_GLOBAL(type, global)                           \
  ([] {                                                                \
    static void* const kAddress = geartrain::mpi::FindSymbol(#global); \
    return static_cast<type>(kAddress);                                \
  }())
#else
inline constexpr bool kBuiltForOpenMpi = false;
#endif

// Only once the library is loaded.
void* FindSymbol(const char* name);

// clang-format off
#define GT_MPI_FUNCTIONS(X)                                                                    \
  X(Abort) X(Comm_dup) X(Comm_rank) X(Comm_set_errhandler) X(Comm_size) X(Comm_split)          \
  X(Error_string) X(Finalize) X(Finalized) X(Get_library_version) X(Iallgather) X(Iallreduce)  \
  X(Ibarrier) X(Ibcast) X(Init_thread) X(Initialized) X(Iprobe) X(Irecv) X(Ireduce)            \
  X(Ireduce_scatter_block) X(Isend) X(Query_thread) X(Recv) X(Request_free) X(Test)
// clang-format on

struct Library {
  // Takes the MPI that the process has, or else its launcher's. GT_NOT_FOUND if there is none, or
  // if it has another binary interface than these headers.
  sdk::Status Load();
  // Of what a function returned.
  sdk::Status Check(int code) const;

// NOLINTNEXTLINE(bugprone-macro-parentheses): it declares a member.
#define GT_MPI_MEMBER(name) decltype(&MPI_##name) name = nullptr;
  GT_MPI_FUNCTIONS(GT_MPI_MEMBER)  // NOLINT(readability-identifier-naming): MPI's names.
#undef GT_MPI_MEMBER
};

}  // namespace geartrain::mpi

#endif  // PLUGINS_MPI_TRANSPORT_LIBRARY_H_
