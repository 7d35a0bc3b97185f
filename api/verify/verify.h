// Checks one call of a compiled model against its graph as imported, on the reference back end.
#ifndef API_VERIFY_VERIFY_H_
#define API_VERIFY_VERIFY_H_

#include <memory>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "api/compile/compiler.h"
#include "geartrain/geartrain.h"

namespace geartrain {

struct Divergence {
  // The first wrong output, input or state and how it is wrong, or why the call failed.
  std::string symptom;

  // What is to blame: a pass, a back end's kernel, or neither if each is right on its own.
  std::string pass;
  std::string backend;
  std::string kernel;
  std::string detail;  // What goes wrong there.
  std::string op;
  const Source* source = nullptr;
};

struct Verdict {
  double tolerance = 0;
  // Whether the model rounds on purpose, so that its steps were compared one by one.
  bool rounds = false;
  std::optional<Divergence> divergence;
  std::shared_ptr<SourceTable> sources;
};

// Loads a model of its own, and calls it on copies of the inputs. A tolerance of 0 chooses one that
// suits the model's narrowest float. A call that the reference fails too is an error.
absl::StatusOr<Verdict> VerifyCall(const std::string& path, const Options& options,
                                   absl::Span<const gt_tensor> inputs, double tolerance);

}  // namespace geartrain

#endif  // API_VERIFY_VERIFY_H_
