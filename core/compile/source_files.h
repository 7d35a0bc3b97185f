// A graph reads its weights from their files until it is compiled, so those must not change.
#ifndef CORE_COMPILE_SOURCE_FILES_H_
#define CORE_COMPILE_SOURCE_FILES_H_

#include <string>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "core/compile/compiler.h"

namespace geartrain {

// Does work that imports the model at `path` and is done with its files. Whatever became of the
// work, this fails if that file or the configuration's `weights` changed meanwhile.
absl::Status WhileFilesStay(const std::string& path, const Options& options,
                            absl::FunctionRef<absl::Status()> work);

}  // namespace geartrain

#endif  // CORE_COMPILE_SOURCE_FILES_H_
