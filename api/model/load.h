// What loading a model and loading a package have in common.
#ifndef API_MODEL_LOAD_H_
#define API_MODEL_LOAD_H_

#include <memory>
#include <string>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "api/model/commons.h"

namespace geartrain {

// `everyone` is null on one rank.
using Loader = absl::FunctionRef<absl::Status(const std::shared_ptr<Commons>&, Team* everyone)>;

// Opens the device and loads, while the files must stay as they are. Where "auto" chose an
// accelerator that has too little memory, it loads again for the host.
absl::Status LoadOnBestDevice(const std::string& path, const Options& options, Loader load);

}  // namespace geartrain

#endif  // API_MODEL_LOAD_H_
