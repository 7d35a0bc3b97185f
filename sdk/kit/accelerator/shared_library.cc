#include "geartrain/kit/accelerator/shared_library.h"

#include <dlfcn.h>
#include <unistd.h>

#include <cstdlib>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"

namespace geartrain {

SharedLibrary::SharedLibrary(const std::vector<std::string>& names,
                             const std::vector<std::string>& chosen,
                             const std::vector<std::string>& usual) {
  const auto open = [&](const std::string& prefix, int flags) {
    for (const std::string& name : names) {
      if (handle_ != nullptr || !status_.ok()) return;
      path_ = prefix + name;
      handle_ = dlopen(path_.c_str(), RTLD_NOW | RTLD_LOCAL | flags);
      if (handle_ == nullptr && !prefix.empty() && access(path_.c_str(), F_OK) == 0)
        status_ = absl::FailedPreconditionError(absl::StrCat(name, " does not load: ", dlerror()));
    }
  };
  for (const std::string& folder : chosen) open(folder + "/", 0);
  open("", RTLD_NOLOAD);
  open("", 0);
  for (const std::string& folder : usual) open(folder + "/", 0);
  if (handle_ == nullptr)
    status_.Update(absl::NotFoundError(absl::StrJoin(names, " or ") + " was not found"));
}

void* SharedLibrary::Optional(const char* symbol) const {
  return handle_ != nullptr ? dlsym(handle_, symbol) : nullptr;
}

void* SharedLibrary::Find(const char* symbol) {
  void* address = Optional(symbol);
  if (address == nullptr)
    status_.Update(absl::NotFoundError(absl::StrCat(path_, " lacks the function ", symbol)));
  return address;
}

std::vector<std::string> FoldersIn(const char* variable) {
  const char* value = std::getenv(variable);
  return absl::StrSplit(value != nullptr ? value : "", ':', absl::SkipEmpty());
}

}  // namespace geartrain
