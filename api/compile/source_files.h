// A graph reads its weights from their files until it is compiled, so those must not change.
#ifndef API_COMPILE_SOURCE_FILES_H_
#define API_COMPILE_SOURCE_FILES_H_

#include <string>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "api/compile/compiler.h"

namespace geartrain {

// Does work that imports the model at `path` and is done with its files. Whatever became of the
// work, this fails if that file or the configuration's `weights` changed meanwhile.
absl::Status WhileFilesStay(const std::string& path, const std::string& weights,
                            absl::FunctionRef<absl::Status()> work);
// The same for work that makes a compiler of its own.
absl::Status WhileFilesStay(const std::string& path, const Options& options,
                            absl::FunctionRef<absl::Status()> work);

}  // namespace geartrain

#endif  // API_COMPILE_SOURCE_FILES_H_
