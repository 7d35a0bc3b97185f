#include "library.h"

#include <dlfcn.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <sstream>
#include <string>
#include <vector>

namespace geartrain::mpi {
namespace {

namespace fs = std::filesystem;

void* library_handle = nullptr;

// Those of the launcher's MPI, where the environment shows which that is.
std::vector<std::string> LibraryNames() {
  const std::string open_mpi = "libmpi.so.40";
  std::vector<std::string> names = {"libmpi.so.12", "libmpich.so.12"};
  if (std::getenv("OMPI_COMM_WORLD_SIZE") != nullptr) return {open_mpi};
  if (std::getenv("MPI_LOCALNRANKS") != nullptr) return names;
  names.insert(std::getenv("PMIX_RANK") != nullptr ? names.begin() : names.end(), open_mpi);
  return names;
}

std::vector<fs::path> FoldersIn(const char* variable) {
  const char* list = std::getenv(variable);
  std::istringstream entries(list != nullptr ? list : "");
  std::vector<fs::path> folders;
  for (std::string folder; std::getline(entries, folder, ':');) {
    if (!folder.empty()) folders.emplace_back(folder);
  }
  return folders;
}

std::vector<fs::path> Candidates() {
  if (const char* chosen = std::getenv("GEARTRAIN_MPI_LIBRARY")) return {chosen};
  // pip puts its launcher and library beside the folder that holds the packages.
  std::error_code error;
  fs::path of_pip;
  Dl_info self{};
  if (dladdr(reinterpret_cast<void*>(&Candidates), &self) != 0) {
    for (fs::path above = self.dli_fname; above.has_relative_path(); above = above.parent_path()) {
      if (above.filename() == "site-packages") of_pip = fs::canonical(above / "../..", error);
    }
  }
  std::vector<fs::path> folders;
  for (const fs::path& folder : FoldersIn("PATH")) {
    const fs::path prefix = fs::canonical(folder / "mpiexec", error).parent_path().parent_path();
    if (error) continue;
    if (prefix / "lib" != of_pip) folders = {prefix / "lib", prefix / "lib64"};
    break;
  }
  for (const fs::path& folder : FoldersIn("LD_LIBRARY_PATH")) folders.push_back(folder);
  if (!of_pip.empty()) folders.push_back(of_pip);
  folders.emplace_back();  // The system's.

  std::vector<fs::path> paths;
  for (const fs::path& folder : folders) {
    for (const std::string& name : LibraryNames()) {
      if (folder.empty() || fs::exists(folder / name, error)) paths.push_back(folder / name);
    }
  }
  return paths;
}

sdk::Status Open(void** handle) {
  *handle = RTLD_DEFAULT;
  if (dlsym(RTLD_DEFAULT, "MPI_Init_thread") != nullptr) return {};
  for (const std::string& name : LibraryNames()) {
    if ((*handle = dlopen(name.c_str(), RTLD_NOW | RTLD_NOLOAD)) != nullptr) return {};
  }
  std::string problems;
  for (const fs::path& path : Candidates()) {
    if ((*handle = dlopen(path.c_str(), RTLD_NOW | RTLD_GLOBAL)) != nullptr) return {};
    problems += std::string("\n  ") + dlerror();
  }
  return {GT_NOT_FOUND,
          "there is no MPI library; install geartrain[mpi], put the mpiexec of MPICH or Open MPI "
          "on PATH, or name the library in GEARTRAIN_MPI_LIBRARY:" +
              problems};
}

bool MatchesHeaders([[maybe_unused]] const std::string& version) {
#if defined(OPEN_MPI)
  return FindSymbol("ompi_mpi_comm_world") != nullptr;
#elif defined(MPICH_VERSION)
  // These share MPICH's binary interface. Cray's and ParaStation's name MPICH too.
  const std::array<const char*, 3> family = {"MPICH", "MVAPICH", "Intel(R) MPI"};
  return std::any_of(family.begin(), family.end(),
                     [&](const char* name) { return version.find(name) != std::string::npos; });
#else
  return true;
#endif
}

}  // namespace

void* FindSymbol(const char* name) {
  // A program that links against MPI may have its own copy of a variable, which is the one in use.
  void* address = dlsym(RTLD_DEFAULT, name);
  return address != nullptr ? address : dlsym(library_handle, name);
}

sdk::Status Library::Load() {
  if (sdk::Status status = Open(&library_handle); !status.ok()) return status;
#define GT_MPI_FIND(name)                                                         \
  (name) = reinterpret_cast<decltype(name)>(dlsym(library_handle, "MPI_" #name)); \
  if ((name) == nullptr) return {GT_NOT_FOUND, "the MPI library lacks MPI_" #name};
  GT_MPI_FUNCTIONS(GT_MPI_FIND)
#undef GT_MPI_FIND
  // The limit on its length differs from one library to the next.
  std::string version(size_t{1} << 16, '\0');
  int length = 0;
  Get_library_version(version.data(), &length);
  version.resize(std::strlen(version.c_str()));
  if (MatchesHeaders(version)) return {};
  return {GT_NOT_FOUND, "no transport was built for the MPI of this process, '" +
                            version.substr(0, version.find('\n')) +
                            "'; build one as docs/distributed.md shows"};
}

sdk::Status Library::Check(int code) const {
  if (code == MPI_SUCCESS) return {};
  std::string text(MPI_MAX_ERROR_STRING, '\0');
  int length = 0;
  Error_string(code, text.data(), &length);
  return {GT_INTERNAL, "MPI failed: " + text.substr(0, length)};
}

}  // namespace geartrain::mpi
