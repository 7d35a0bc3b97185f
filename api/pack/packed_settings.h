// What a packed file remembers of the configuration that it was packed with. A key or pass is
// *applied* if the graph already shows its work, and a load then refuses it. The other keys are
// *stored*: they hold at each load that does not give them itself.
#ifndef API_PACK_PACKED_SETTINGS_H_
#define API_PACK_PACKED_SETTINGS_H_

#include <optional>
#include <set>
#include <string>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "api/compile/compiler.h"
#include "nlohmann/json.hpp"

namespace geartrain {

// Each processor decides for itself what its value "auto" means.
inline constexpr char kComputeDtypeKey[] = "compute_dtype";

struct PackedSettings {
  // Empty for any other file, and for one that the import will find fault with.
  static absl::StatusOr<std::optional<PackedSettings>> Of(const std::string& path);
  std::string Text() const;

  std::set<std::string> applied_keys;
  std::set<std::string> applied_passes;
  nlohmann::json stored_keys = nlohmann::json::object();
};

// Whether all of the pass's work is done while a model loads, and it may change the graph.
bool RewritesOnce(const Manifest& manifest);

// Those that choose ranks, name files or lift limits are not for a file to set.
bool CanBeStored(std::string_view key, const Catalog& catalog);

// The keys that the options give, as a JSON object.
absl::StatusOr<nlohmann::json> GivenKeys(const Catalog& catalog, const Options& options);

// Takes a pass out of `enabled_passes`, `disabled_passes` and `plugin_options`, and tells whether
// it was in any.
bool ForgetPass(const std::string& name, nlohmann::json& keys);

// Does work on the model at `path` with these options. For a packed file they first get its stored
// keys, and leave out its applied passes.
absl::Status WithOptionsFor(const std::string& path, const Options& options,
                            absl::FunctionRef<absl::Status(const Options&)> work);

bool IsPackedFile(const std::string& path);

}  // namespace geartrain

#endif  // API_PACK_PACKED_SETTINGS_H_
