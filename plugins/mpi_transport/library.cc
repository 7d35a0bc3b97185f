#include "library.h"

#include <dlfcn.h>
#include <unistd.h>

#include <cstdlib>
#include <filesystem>
#include <sstream>
#include <string>
#include <vector>

namespace geartrain::mpi {
namespace {

namespace fs = std::filesystem;

#ifdef OPEN_MPI
constexpr bool kBuiltForOpenMpi = true;
#else
constexpr bool kBuiltForOpenMpi = false;
#endif
// MPICH shares its binary interface with Intel's, Cray's and MVAPICH.
constexpr const char* kName = kBuiltForOpenMpi ? "libmpi.so.40" : "libmpi.so.12";

std::vector<fs::path> Candidates() {
  if (const char* chosen = std::getenv("GEARTRAIN_MPI_LIBRARY")) return {chosen};
  std::vector<fs::path> paths;
  const char* search_path = std::getenv("PATH");
  std::istringstream folders(search_path != nullptr ? search_path : "");
  for (std::string folder; paths.empty() && std::getline(folders, folder, ':');) {
    std::error_code error;
    const fs::path launcher = fs::canonical(fs::path(folder) / "mpiexec", error);
    if (!error) paths.push_back(launcher.parent_path().parent_path() / "lib" / kName);
  }
  // pip puts it into the `lib` folder that holds the packages.
  Dl_info self{};
  if (dladdr(reinterpret_cast<void*>(&Candidates), &self) != 0) {
    for (fs::path above = self.dli_fname; above.has_relative_path(); above = above.parent_path()) {
      if (above.filename() == "site-packages") paths.push_back(above / "../.." / kName);
    }
  }
  paths.emplace_back(kName);
  return paths;
}

sdk::Status Open(void** handle) {
  *handle = RTLD_DEFAULT;
  if (dlsym(RTLD_DEFAULT, "MPI_Init_thread") != nullptr) return {};
  *handle = dlopen(kName, RTLD_NOW | RTLD_NOLOAD);
  std::string problems;
  for (const fs::path& path : Candidates()) {
    if (*handle == nullptr) *handle = dlopen(path.c_str(), RTLD_NOW | RTLD_GLOBAL);
    if (*handle != nullptr) return {};
    problems += std::string("\n  ") + dlerror();
  }
  return {GT_NOT_FOUND,
          "there is no MPI library; install geartrain[mpi], put MPICH's mpiexec on PATH, or name "
          "the library in GEARTRAIN_MPI_LIBRARY:" +
              problems};
}

}  // namespace

sdk::Status Library::Load() {
  void* handle = nullptr;
  if (sdk::Status status = Open(&handle); !status.ok()) return status;
#define GT_MPI_FIND(name)                                                 \
  (name) = reinterpret_cast<decltype(name)>(dlsym(handle, "MPI_" #name)); \
  if ((name) == nullptr) return {GT_NOT_FOUND, "the MPI library lacks MPI_" #name};
  GT_MPI_FUNCTIONS(GT_MPI_FIND)
#undef GT_MPI_FIND
  // The limit on its length differs from one library to the next.
  std::string version(size_t{1} << 16, '\0');
  int length = 0;
  Get_library_version(version.data(), &length);
  if ((version.find("Open MPI") == 0) == kBuiltForOpenMpi) return {};
  return {GT_FAILED_PRECONDITION,
          std::string("the transport was built for ") + (kBuiltForOpenMpi ? "Open MPI" : "MPICH") +
              ", but the process has another MPI; rebuild it as docs/distributed.md shows"};
}

sdk::Status Library::Check(int code) const {
  if (code == MPI_SUCCESS) return {};
  std::string text(MPI_MAX_ERROR_STRING, '\0');
  int length = 0;
  Error_string(code, text.data(), &length);
  return {GT_INTERNAL, "MPI failed: " + text.substr(0, length)};
}

}  // namespace geartrain::mpi
